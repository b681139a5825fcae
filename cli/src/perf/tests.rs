//! What the command line cannot arrange on loopback: ends that disagree, and ends that meet over
//! the control connection.

use std::thread;

use clap::ValueEnum;
use rclink::Config;

use super::plan::Layout;
use super::*;

const SESSION: Session = Session { backend: Backend::Loopback, show_progress: false };

fn pair() -> [Iface; 2] {
    rclink_host::open_pair(Backend::Loopback, [None; 2], &Config::new()).unwrap()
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

/// Runs a client and a server as two processes would, on a thread each.
fn run_apart(plan: Plan, server_verifies: bool) -> [Result<Report>; 2] {
    let [client, server] = pair();
    let [mut to_server, mut to_client] = Control::pair();
    thread::scope(|scope| {
        let server =
            scope.spawn(move || SESSION.run_server(server, &mut to_client, server_verifies));
        let client = SESSION.run_client(client, &mut to_server, plan);
        drop(to_server);
        [client, server.join().unwrap()]
    })
}

#[test]
fn every_test_fails_when_the_data_is_not_what_the_other_end_expects() {
    for plan in plans() {
        let other = Plan { seed: 1 << 20, ..plan };
        let error = SESSION.run_both(pair(), [&plan, &other]).unwrap_err().to_string();
        assert!(error.starts_with("verification failed"), "{plan:?}: {error}");
    }
}

#[test]
fn a_server_that_saw_too_few_operations_fails() {
    for plan in plans().filter(|plan| !matches!(plan.test, Test::Get | Test::UcpGet)) {
        let other = Plan { iterations: plan.iterations + 1, ..plan };
        let error = SESSION.run_both(pair(), [&plan, &other]).unwrap_err().to_string();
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
fn a_server_refuses_a_plan_beyond_its_limits() {
    let sound = Plan { test: Test::PutBw, layout: None, ..plans().next().unwrap() };
    for (plan, cause) in [
        (Plan { size: usize::MAX, ..sound }, "too large"),
        (Plan { warmup: u64::MAX, ..sound }, "iterations must number"),
        (Plan { test: Test::TagBw, window: Some(0), ..sound }, "window must be"),
    ] {
        let [mut to_server, mut to_client] = Control::pair();
        to_server.send(&Message::Request { backend: "loopback".into(), plan }).unwrap();
        let [iface, _] = pair();
        let error = SESSION.run_server(iface, &mut to_client, false).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
