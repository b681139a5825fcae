use std::time::Duration;

use rclink::prelude::*;
use rclink_host::Backend;
use serde_json::json;

use crate::support::{Running, backend_info, json, run, success};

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

#[test]
fn it_says_which_device_reaches_a_peer_and_why() {
    let (server, port) = Running::listening("info --listen 127.0.0.1:0");
    let client = json(&run(&format!("info --peer 127.0.0.1:{port} --json")));
    assert_eq!((&client["backend"], &client["is_fallback"]), (&json!("shm"), &json!(false)));
    let text = success(server.output());
    assert!(text.starts_with("The peer is reached over shm.\n  shm:shm is used\n"), "{text}");
    assert!(text.contains("  tcp:tcp is not needed"), "{text}");
}

#[test]
fn it_gives_the_reasons_that_a_program_gets() {
    let mut worker = rclink_host::open_worker([Backend::Tcp], &Default::default()).unwrap();
    let mut listener = rclink_host::connection::listen("127.0.0.1:0").unwrap();
    let tool = Running::start(&format!("info --peer {}", listener.local_addr()));
    let peer = listener.accept(&mut worker, Duration::from_secs(60)).unwrap();
    let _ = worker.close(peer, Duration::from_secs(60));
    let text = success(tool.output());
    assert!(text.starts_with("The peer is reached over tcp"), "{text}");
    assert!(text.contains(&format!("  shm:shm {}\n", rclink::Verdict::NotOnPeer)), "{text}");
}
