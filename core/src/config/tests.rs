use core::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::settings::{all, find, refused_by};
use super::*;
use crate::SetupError;
use crate::testing::seeded;

fn with(name: &str, text: &str) -> Option<Config> {
    let mut config = Config::new();
    let result = find(name).unwrap().set(&mut config, text);
    assert!(result.is_ok() || config == Config::new(), "a refused {name} changed the config");
    result.ok().map(|()| config)
}

/// Prints every setting of `config`, and reads them into `onto`.
fn copied_as_text(config: &Config, mut onto: Config) -> Config {
    for setting in all() {
        setting.set(&mut onto, &setting.value(config).to_string()).unwrap();
    }
    onto
}

#[test]
fn sizes_take_every_suffix_in_any_case_with_stray_spaces() {
    let size = |text| with("SEG_SIZE", text).map(|config| config.segment_size);
    for text in ["8192", "8192b", "8k", "8K", "8kb", "8KiB", " 8 kIb\t", "8.0k", "0x2000", "008k"] {
        assert_eq!(size(text), Some(8192), "{text:?}");
    }
    assert_eq!([size("1.5k"), size(".25M"), size("16m")], [1536, 1 << 18, 1 << 24].map(Some));
    for text in ["", " ", "k", ".", ".k", "8kk", "8 1", "-8k", "8.1k", "1.2.5k", "0x", "８k", "inf"]
    {
        assert_eq!(size(text), None, "{text:?}");
    }
}

#[test]
fn numbers_that_overflow_are_refused_and_never_wrap() {
    let threshold = |text: &str| Some(with("RNDV_THRESH", text)?.worker.rendezvous_threshold);
    assert_eq!(threshold("18446744073709551615"), Some(Threshold::From(u64::MAX)));
    assert_eq!(threshold(&format!("1.{}k", "0".repeat(99))), Some(Threshold::From(1024)));
    let tiny = format!("0.{}1", "0".repeat(99));
    for text in ["18446744073709551616", "16777216T", &"9".repeat(38), &"9".repeat(99), &tiny] {
        assert_eq!(threshold(text), None, "{text}");
    }
    assert_eq!(with("HOP_LIMIT", "257"), None);
    assert_eq!(with("PKEY", "0x18001"), None);
    assert_eq!(with("TIMEOUT", "18446744073709551616s"), None);
}

#[test]
fn times_are_seconds_unless_they_say_otherwise() {
    let timeout = |text| with("TIMEOUT", text).map(|config| config.timeout);
    for text in ["1.5", "1.5s", "1500MS", "1500000.00us", "1500000 µs", "1500000000ns", "0.025m"] {
        assert_eq!(timeout(text), Some(Some(Duration::from_millis(1500))), "{text}");
    }
    assert_eq!([timeout("INF"), timeout("0.5ns"), timeout("1h")], [Some(None), None, None]);
    assert_eq!(with("KEEPALIVE_INTERVAL", "999us"), None);
}

#[test]
fn words_and_fractions_have_ucxs_spellings() {
    for (words, on) in
        [(["Y", "yes", "On", "TRUE", "1"], true), (["n", "NO", "off", "False", "0"], false)]
    {
        assert!(words.iter().all(|word| with("FC_ENABLE", word).unwrap().fc_enable == on));
    }
    let percent = |text| with("FC_SOFT_THRESH", text).map(|config| config.fc_soft_percent);
    assert_eq!(["0.6", ".600", "60%"].map(percent), [Some(60); 3]);
    assert_eq!(["60", "1", "0.605"].map(percent), [None; 3]);
    assert_eq!(with("PATH_MTU", "2k").unwrap().path_mtu, Some(Mtu::Bytes2048));
    assert_eq!(with("PATH_MTU", "Default").unwrap().path_mtu, None);
    assert_eq!(with("PATH_MTU", "1500"), None);
    assert_eq!(with("PKEY", "0X8001").unwrap().pkey, Some(0x8001));
    assert_eq!(with("PKEY", "8001"), None);
    assert_eq!(with("FENCE", "auto").unwrap().fence_mode, FenceMode::Weak);
    assert_eq!(with("ZCOPY_THRESH", "Inf").unwrap().worker.zcopy_threshold, Threshold::Never);
}

#[test]
fn a_refusal_says_what_is_accepted() {
    let refusal = |name| find(name).unwrap().set(&mut Config::new(), "?").unwrap_err().to_string();
    assert_eq!(refusal("FENCE"), "FENCE accepts none or weak");
    assert_eq!(refusal("sl"), "SL accepts a whole number from 0 to 15, or auto");
    assert_eq!(
        refusal("STALL_TIMEOUT"),
        "STALL_TIMEOUT accepts a time in ns, us, ms, s or m, of at least 1ms, or inf"
    );
}

#[test]
fn each_name_is_used_once_and_both_presets_read_back() {
    assert!(all().all(|setting| find(setting.name()).unwrap().field() == setting.field()));
    assert_eq!(copied_as_text(&Config::small(), Config::new()), Config::small());
    assert_eq!(copied_as_text(&Config::new(), Config::small()), Config::new());
}

#[test]
fn every_variant_of_a_choice_reads_back() {
    macro_rules! check {
        ($($field:ident).+: $type:ident { $($variant:ident),+ }) => {
            // A variant that is not listed fails to compile here.
            let ($($type::$variant)|+) = Config::new().$($field).+;
            for variant in [$($type::$variant),+] {
                let mut config = Config::new();
                config.$($field).+ = variant;
                assert_eq!(copied_as_text(&config, Config::small()), config);
            }
        };
    }
    check!(fence_mode: FenceMode { None, Weak });
    check!(flush_mode: FlushMode { EmptyWrite, Grant, Auto });
    check!(failure_log_level: LogLevel { Off, Error, Warn, Info, Debug });
    check!(worker.rendezvous_scheme: RendezvousScheme { Auto, Get, Put, Split, Messages });
}

#[test]
fn both_ends_of_each_stated_range_are_valid() {
    // Leaves the most room to the settings whose limits depend on others.
    let roomy = Config {
        max_endpoints: 1,
        max_pending: 0,
        max_kept: 0,
        rx_queue_len: 1,
        segment_size: 1 << 16,
        max_am_header: 1,
        fc_soft_percent: 99,
        fc_hard_percent: 1,
        ..Config::new()
    };
    let mut checked = 0;
    for setting in all() {
        let accepts = setting.accepts().to_string();
        let Some((_, range)) = accepts.split_once(" from ") else { continue };
        for end in range.split(',').next().unwrap().split(" to ") {
            let mut config = roomy.clone();
            setting.set(&mut config, end).unwrap();
            assert_eq!(config.validate(), Ok(()), "{setting:?}={end}");
            checked += 1;
        }
    }
    assert!(checked > all().len(), "most settings have a range");
}

#[test]
fn an_error_of_validate_leads_to_its_setting() {
    let error = with("FC_SOFT_THRESH", "0.1").unwrap().validate().unwrap_err();
    assert_eq!(refused_by(&error), find("FC_HARD_THRESH"));
    assert_eq!(refused_by(&SetupError::invalid("connecting", "")), None);
}

/// Text that often suits some setting.
fn plausible() -> impl Strategy<Value = String> {
    let words =
        "y n auto inf none send receive weak fc write0 off error diag debug get put split am";
    let suffixes = ["", "", "", "", "k", "MiB", "T", "ns", "us", "ms", "m", "%", ".5k", ".25"];
    let number = (any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift);
    prop_oneof![
        select(Vec::from_iter(words.split(' '))).prop_map(String::from),
        (number, select(suffixes.to_vec()))
            .prop_map(|(number, suffix)| format!("{number}{suffix}")),
        (0..13u32).prop_map(|shift| (1 << shift).to_string()),
        any::<u16>().prop_map(|bits| format!("{bits:#x}")),
        (0..100).prop_map(|percent| format!("0.{percent:02}")),
        any::<String>(),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_printed_reads_back(texts in prop::collection::vec(plausible(), 1..12)) {
        let mut config = Config::new();
        for (index, setting) in all().enumerate() {
            let mut turn = texts.iter().cycle().skip(index).take(texts.len());
            turn.any(|text| setting.set(&mut config, text).is_ok());
        }
        prop_assert_eq!(copied_as_text(&config, Config::small()), config);
    }
}
