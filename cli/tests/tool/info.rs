use rclink::prelude::*;
use rclink_host::Backend;
use serde_json::json;

use crate::support::{backend_info, run};

#[test]
fn json_gives_the_capabilities_that_the_library_reports() {
    let iface = rclink_host::open_iface(Backend::Loopback, &Default::default()).unwrap();
    let loopback = backend_info("loopback");
    assert_eq!(loopback["available"], true);
    let listed = &loopback["devices"][0]["capabilities"];
    assert_eq!(listed["limits"]["max_am_short"], iface.capabilities().max_am_short);
    assert_eq!(listed["limits"]["max_get_zcopy"], iface.capabilities().max_get_zcopy);
    assert_eq!(listed["atomics32"], json!(["add", "and", "or", "xor", "swap", "compare_swap"]));
    assert!(listed["operations"].as_array().unwrap().contains(&json!("put")));
}

#[test]
fn every_backend_has_a_usable_device_or_says_why_not() {
    let text = run("info");
    for backend in Backend::ALL {
        let info = backend_info(&backend.to_string());
        let usable = info["devices"].as_array().unwrap().iter().any(|one| one["available"] == true);
        assert_eq!(info["available"], usable, "{info}");
        let state = match info["reason"].as_str() {
            Some(reason) if !usable && !reason.is_empty() => format!("unavailable: {reason}"),
            None if usable => "available".to_owned(),
            _ => panic!("{info}"),
        };
        assert!(text.contains(&format!("backend {backend}: {state}\n")), "{text}");
    }
}

#[test]
fn it_says_what_auto_devices_opens_and_why_it_leaves_out_the_rest() {
    let auto = rclink_host::open_auto_worker(&Default::default()).unwrap();
    let text = run("info");
    assert!(text.contains("auto_devices: available\n  opens shm:shm\n"), "{text}");
    assert!(auto.opened.len() + auto.left_out.len() >= 2, "verbs is in neither list");
    for (device, reason) in auto.left_out {
        assert!(text.contains(&format!("  leaves out {device}: {reason}\n")), "{text}");
    }
}
