//! What the command line cannot arrange on loopback: ends that disagree, and ends that meet over
//! TCP.

use std::thread;

use clap::ValueEnum;
use rclink_host::connection::{Connecting, MAX_DATA};
use rclink_host::loopback;

use super::plan::{Layout, MAX_ITERATIONS};
use super::protocol::Protocol;
use super::*;
use crate::wait::PATIENCE;

const SESSION: Session = Session { backend: Backend::Loopback, show_progress: false };

fn pair() -> [Iface; 2] {
    crate::devices::open_pair(Backend::Loopback, [None; 2], &Config::new()).unwrap()
}

/// Every test, in every layout that it has.
fn plans() -> impl Iterator<Item = Plan> {
    Test::value_variants().iter().flat_map(|&test| {
        let layouts: &[_] = match test {
            _ if test.uses_worker() => &[None],
            Test::Fadd | Test::Cswap => &[Some(Layout::Short)],
            _ => &[Some(Layout::Short), Some(Layout::Bcopy), Some(Layout::Zcopy)],
        };
        layouts.iter().map(move |&layout| Plan {
            test,
            layout,
            protocol: None,
            heap: false,
            window: None,
            size: 8,
            iterations: 20,
            warmup: 2,
            verify: true,
            seed: 1,
        })
    })
}

/// Runs a client and a server as two processes would, on a thread each. `first` gets to call the
/// server before the client does.
fn run_after(first: impl FnOnce(u16), plan: Plan, server_verifies: bool) -> [Result<Report>; 2] {
    let (fabric, config) = (loopback::fabric().unwrap(), &Config::new());
    let open = &|_| Ok(rclink_host::iface_on(loopback::port(&fabric, config)?.into(), config)?);
    let means = || Means { backends: &[Backend::Loopback], config, open };
    let listener = listen("127.0.0.1:0").unwrap();
    let port = listener.local_addr().port();
    thread::scope(|scope| {
        let server = scope.spawn(move || {
            Session::run_apart(means().receive(listener, server_verifies)?, Side::Server, false)
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| first(port)));
        // The server ends only after a run, so there is one even if the test has failed.
        let meeting = means().call("127.0.0.1", port, plan);
        let client = meeting.and_then(|meeting| Session::run_apart(meeting, Side::Client, false));
        outcome.unwrap();
        [client, server.join().unwrap()]
    })
}

fn run_apart(plan: Plan, server_verifies: bool) -> [Result<Report>; 2] {
    run_after(drop, plan, server_verifies)
}

#[test]
fn every_test_fails_when_the_data_is_not_what_the_other_end_expects() {
    for plan in plans() {
        let other = Plan { seed: 1 << 20, ..plan };
        let error =
            SESSION.run_both(pair(), &Config::new(), [&plan, &other]).unwrap_err().to_string();
        assert!(error.starts_with("verification failed"), "{plan:?}: {error}");
    }
}

#[test]
fn a_server_that_saw_too_few_operations_fails() {
    for plan in plans().filter(|plan| !matches!(plan.test, Test::Get | Test::UcpGet)) {
        let other = Plan { iterations: plan.iterations + 1, ..plan };
        let error =
            SESSION.run_both(pair(), &Config::new(), [&plan, &other]).unwrap_err().to_string();
        assert!(error.contains("22 of 23"), "{plan:?}: {error}");
    }
}

#[test]
fn every_test_runs_between_two_threads() {
    for plan in plans() {
        for result in run_apart(plan, false) {
            result.unwrap_or_else(|error| panic!("{plan:?}: {error:#}"));
        }
    }
}

#[test]
fn either_side_can_ask_for_verification() {
    let plan = Plan { verify: false, ..plans().next().unwrap() };
    for server_verifies in [false, true] {
        for report in run_apart(plan, server_verifies) {
            assert_eq!(report.unwrap().verified, server_verifies);
        }
    }
}

#[test]
fn a_server_gives_its_reason_to_a_client_that_it_cannot_serve_and_waits_for_another() {
    let sound = Plan { test: Test::PutBw, layout: None, ..plans().next().unwrap() };
    let asking = |plan| meeting::request(Backend::Loopback, &plan).unwrap();
    let requests = [
        (asking(Plan { size: usize::MAX, ..sound }), "too large"),
        (asking(Plan { warmup: u64::MAX, ..sound }), "iterations must number"),
        (asking(Plan { test: Test::TagBw, window: Some(0), ..sound }), "window must be"),
        (meeting::request(Backend::Shm, &sound).unwrap(), "is shm, and the server's loopback"),
        (b"rclink-perf 9".to_vec(), "version 9"),
        (b"rclink-perf 3 loopback {}".to_vec(), "cannot understand"),
        (vec![0xff], "for rclink perf"),
    ];
    let ask_each = |port| {
        let mut worker = loopback::worker_pair(&Config::small()).unwrap().a;
        for (request, cause) in requests {
            let connecting =
                Connecting::start(&[([127, 0, 0, 1], port).into()], &request, PATIENCE);
            let error = connecting.unwrap().wait(&mut worker).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    };
    run_after(ask_each, sound, false).into_iter().for_each(|report| drop(report.unwrap()));
}

#[test]
fn the_longest_plan_fits_in_a_request() {
    let plan = Plan {
        test: Test::TagSyncLat,
        layout: Some(Layout::Short),
        protocol: Some(Protocol::EagerShort),
        heap: false,
        window: Some(u16::MAX),
        size: usize::MAX,
        iterations: MAX_ITERATIONS,
        warmup: MAX_ITERATIONS,
        verify: false,
        seed: u64::MAX,
    };
    assert!(meeting::request(Backend::Loopback, &plan).unwrap().len() <= MAX_DATA);
}
