use std::os::unix::ffi::OsStrExt;

use super::*;
use crate::{Backend, loopback};

/// Reads `NAME=value` pairs that have semicolons between them.
fn read(variables: &str) -> Result<Settings, BadVariable> {
    Settings::from_vars(Config::new(), variables.split(';').filter_map(|pair| pair.split_once('=')))
}

fn error(variables: &str) -> String {
    read(variables).unwrap_err().to_string()
}

fn warnings(variables: &str) -> Vec<String> {
    read(variables).unwrap().warnings().iter().map(Warning::to_string).collect()
}

#[test]
fn other_programs_variables_change_nothing() {
    let settings = read("UCX_RC_TIMEOUT=2s;RCLINKER=1;RCLINK_TEST_DEVICES=a,b;SL=x").unwrap();
    assert_eq!((settings.config(), settings.warnings()), (&Config::new(), &[][..]));
    assert_eq!(settings.allocator(), Allocator::DEFAULT);
}

#[test]
fn a_name_may_have_any_case_and_any_of_ucxs_levels() {
    for name in "RCLINK_TX_QUEUE_LEN rclink_tx_queue_len RCLINK_RC_VERBS_TX_QUEUE_LEN \
                 RCLINK_RC_TX_QUEUE_LEN RCLINK_IB_TX_QUEUE_LEN RCLINK_RC_VERBS_TX_MAX_WR"
        .split(' ')
    {
        let settings = read(&format!("{name}= 1k ")).unwrap();
        assert_eq!((settings.config().tx_queue_len, settings.warnings()), (1024, &[][..]));
    }
}

#[test]
fn the_most_specific_name_wins_in_any_order_and_the_rest_are_reported() {
    let mut variables = ["RCLINK_RC_SL=1", "RCLINK_IB_SL=2", "RCLINK_SL=3", "rclink_rc_sl=4"];
    for _ in 0..variables.len() {
        variables.rotate_left(1);
        let settings = read(&variables.join(";")).unwrap();
        assert_eq!((settings.config().service_level, settings.warnings().len()), (Some(1), 3));
    }
    assert_eq!(
        warnings("RCLINK_SL=3;RCLINK_IB_SL=2"),
        ["RCLINK_SL is ignored, because RCLINK_IB_SL sets the same thing"]
    );
}

#[test]
fn a_bad_value_names_its_variable_and_what_it_accepts() {
    assert_eq!(
        error("RCLINK_RC_RETRY_COUNT=8"),
        r#"RCLINK_RC_RETRY_COUNT="8" is not valid; it accepts a whole number from 0 to 7"#
    );
    for entry in read("").unwrap().entries() {
        for value in [&b""[..], b"  ", b"-1", b"1\xff"] {
            let variables = [(&entry.name, OsStr::from_bytes(value))];
            let error = Settings::from_vars(Config::new(), variables).unwrap_err();
            assert_eq!(error.variable(), entry.name);
            assert!(error.to_string().ends_with(&entry.accepts), "{error}");
        }
    }
}

#[test]
fn settings_that_do_not_fit_together_name_a_variable() {
    let misfit = error("RCLINK_SEG_SIZE=64;RCLINK_RC_MAX_AM_HDR=100");
    assert!(misfit.starts_with(r#"RCLINK_RC_MAX_AM_HDR="100" does not fit"#), "{misfit}");
    assert!(misfit.contains("limit 64"), "{misfit}");
    let misfit = error("RCLINK_FC_SOFT_THRESH=0.1");
    assert!(misfit.starts_with(r#"RCLINK_FC_HARD_THRESH="0.25" (its default) does"#), "{misfit}");
}

#[test]
fn a_devices_refusal_leads_back_to_the_variable() {
    let settings = read("RCLINK_IB_GID_INDEX=3").unwrap();
    let refusal = crate::open_iface(Backend::Loopback, settings.config()).unwrap_err();
    assert_eq!(settings.variable_behind(&refusal), Some("RCLINK_IB_GID_INDEX"));
    assert_eq!(read("").unwrap().variable_behind(&refusal), None);
}

#[test]
fn unknown_and_retired_names_are_ignored_with_a_suggestion() {
    for (name, meant) in [
        ("MAX_SHORT", "mean RCLINK_TX_MIN_INLINE?"),
        ("RC_VERBS_MAX_BCOPY", "mean RCLINK_SEG_SIZE?"),
        ("SEGSIZE", "mean RCLINK_SEG_SIZE?"),
        ("SEGMENT_SIZE", "mean RCLINK_SEG_SIZE?"),
        ("TIMEUOT", "mean RCLINK_TIMEOUT?"),
        ("RNDV_THRESHOLD", "mean RCLINK_RNDV_THRESH?"),
        ("KEEPALIVE", "mean RCLINK_KEEPALIVE_INTERVAL?"),
        ("MTU", "mean RCLINK_PATH_MTU?"),
        ("NET_DEVICES", "lists the settings"),
        ("", "lists the settings"),
    ] {
        let variable = format!("RCLINK_{name}=1k");
        assert_eq!(read(&variable).unwrap().config(), &Config::new());
        assert!(warnings(&variable)[0].ends_with(meant), "{:?}", warnings(&variable));
    }
    let garbled = Settings::from_vars(Config::new(), [(OsStr::from_bytes(b"RCLINK_\xff"), "1")]);
    assert!(matches!(garbled.unwrap().warnings(), [Warning::Unknown { .. }]));
}

#[test]
fn the_allocation_order_is_a_list_without_repeats() {
    let settings = read("RCLINK_ALLOC= Heap, md ,heap").unwrap();
    assert_eq!(settings.allocator(), Allocator::new(&[AllocMethod::Heap, AllocMethod::Device]));
    assert!(error("RCLINK_ALLOC=heap,,mmap").contains("md,huge,thp,mmap,heap"));
}

#[test]
fn the_entries_read_back_as_variables() {
    let first = read("RCLINK_ALLOC=mmap;RCLINK_TIMEOUT=0.25;RCLINK_PKEY=0x8001").unwrap();
    let variables = first.entries().map(|entry| (entry.name, entry.value));
    let second = Settings::from_vars(Config::small(), variables).unwrap();
    assert_eq!((first.config(), first.allocator()), (second.config(), second.allocator()));
    assert!(second.entries().all(|entry| entry.set_by == Some(entry.name)));
}

#[test]
fn the_longest_times_overflow_nothing() {
    let times = read("").unwrap().entries().collect::<Vec<_>>();
    let times = times.iter().filter(|entry| entry.accepts.starts_with("a time"));
    let longest = times.map(|entry| (&entry.name, u64::MAX.to_string()));
    let settings = Settings::from_vars(Config::small(), longest).unwrap();
    let mut pair = loopback::worker_pair(settings.config()).unwrap();
    let wait = (std::time::Duration::from_secs(60), || _ = pair.b.progress());
    pair.a.send(pair.a_to_b, rclink::Tag(1), b"hello", wait).unwrap();
}
