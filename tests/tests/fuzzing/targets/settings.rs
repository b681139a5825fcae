//! Settings as text, and as variables. Whatever is accepted must print, read back, and work.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use rclink::transport::Progress;
use rclink::{Config, Tag, settings};
use rclink_host::environment::Settings;

use super::Input;
use super::bench::{self, filled, until, zeros};

const LEVELS: [&str; 6] = ["", "", "RC_", "IB_", "RC_VERBS_", "TEST_"];
const OTHER_NAMES: [&str; 4] = ["ALLOC", "TX_MAX_WR", "MAX_SHORT", "TX_NUM_GET_OPS"];
const SUFFIXES: &str = " K M G T B KiB ns us µs ms s m min %";
const WORDS: &str = "auto inf never off y n both send receive none weak write0 fc get put am \
                     default debug md huge,heap thp,mmap";

pub fn run(input: &mut Input<'_>) {
    let mut variables = Vec::new();
    while input.has_more() && variables.len() < 12 {
        let (name, value) = (name(input), value(input));
        let bare = String::from_utf8_lossy(&name);
        let is_accepted = set_one(input, &bare, &String::from_utf8_lossy(&value));
        // One bad variable ends the parsing, which would hide the rest.
        if is_accepted || input.one_in(8) {
            let name = [b"RCLINK_", input.pick(&LEVELS).as_bytes(), &name].concat();
            variables.push((OsString::from_vec(name), OsString::from_vec(value)));
        }
    }
    set_all(input, &variables);
}

fn name(input: &mut Input<'_>) -> Vec<u8> {
    let names = Vec::from_iter(settings::all().map(|setting| setting.name()).chain(OTHER_NAMES));
    let mut name = input.pick(&names).as_bytes().to_vec();
    if input.one_in(16) {
        input.damage(&mut name);
    }
    name
}

fn value(input: &mut Input<'_>) -> Vec<u8> {
    let one_of =
        |input: &mut Input<'_>, words: &'static str| input.pick(&Vec::from_iter(words.split(' ')));
    let small = input.below(10) as u64;
    let mut text = match input.below(8) {
        0..3 => input.near(small).to_string(),
        3 => format!("{}{}", input.near(64 << small), one_of(input, SUFFIXES)),
        4 => format!("{small}.{}{}", input.near(5), one_of(input, SUFFIXES)),
        5 => format!("{:#x}", input.near(64 << small)),
        6 => format!("{}{}{}", input.near(0), input.near(small), one_of(input, SUFFIXES)),
        _ => one_of(input, WORDS).to_owned(),
    }
    .into_bytes();
    if input.one_in(8) {
        input.damage(&mut text);
    }
    text
}

fn set_one(input: &mut Input<'_>, name: &str, text: &str) -> bool {
    let Some(setting) = settings::find(name) else { return false };
    let (mut config, mut again) = (Config::small(), Config::small());
    if let Err(error) = setting.set(&mut config, text) {
        input.reach("refused");
        assert!(error.to_string().starts_with(setting.name()));
        assert_eq!(config, again, "a refusal changed something");
        return false;
    }
    input.reach("accepted");
    setting.set(&mut again, &setting.value(&config).to_string()).unwrap();
    assert_eq!(again, config, "{text:?} does not survive printing");
    true
}

fn set_all(input: &mut Input<'_>, variables: &[(OsString, OsString)]) {
    let forward = Settings::from_vars(Config::small(), variables.iter().cloned());
    let backward = Settings::from_vars(Config::small(), variables.iter().rev().cloned());
    let [a, b] = [&forward, &backward].map(|result| result.as_ref().map(Settings::config));
    assert_eq!(a, b, "the order of the variables matters");
    let settings = match forward {
        Ok(settings) => settings,
        Err(error) => return assert!(error.to_string().starts_with(error.variable())),
    };
    for warning in settings.warnings() {
        input.reach("warned");
        assert!(warning.to_string().contains("ignored"));
    }
    let changed = settings.entries().filter(|entry| entry.set_by.is_some());
    let again = Settings::from_vars(Config::small(), changed.map(|e| (e.name, e.value))).unwrap();
    assert_eq!((again.config(), again.allocator()), (settings.config(), settings.allocator()));
    open(input, settings.config());
}

/// A configuration that opens must deliver a message, or lose the connection by its own timers.
fn open(input: &mut Input<'_>, config: &Config) {
    let bytes = config.iface_storage_bytes()
        + config.worker_storage_bytes::<()>(1)
        + rclink_loopback::Loopback::storage_bytes(config);
    if bytes > 1 << 20 || config.progress != Progress::all() {
        return;
    }
    let fabric = bench::fabric();
    let open = || bench::worker(bench::port(&fabric, config), config);
    let (Ok(mut a), Ok(mut b)) = (open(), open()) else { return };
    input.reach("opened");
    let (ab, ba) = rclink_host::connect_workers(&mut a, &mut b).unwrap();
    for len in [8, 200, 5000] {
        let Ok(send) = a.start_send(ab, Tag(1), filled(len, 7)) else {
            return assert!(a.status(ab).is_err());
        };
        let receive = b.start_receive(Tag(1), zeros(len)).unwrap();
        let mut is_lost = false;
        until("a message", || {
            a.progress();
            b.progress();
            is_lost = a.status(ab).and(b.status(ba)).is_err();
            is_lost || (a.is_finished(send).unwrap() && b.is_finished(receive).unwrap())
        });
        if is_lost {
            return;
        }
        assert_eq!(a.take(send).unwrap().unwrap().status, Ok(()));
        assert!(*b.take(receive).unwrap().unwrap().into_result().unwrap() == *filled(len, 7));
    }
}
