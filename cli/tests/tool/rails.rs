//! The tool on the two rails of tools/guest-tests.

use crate::support::{json, rclink, run, success};

#[test]
#[ignore = "needs a second rail"]
fn check_passes_and_proto_shows_the_split() {
    let devices = "-b verbs -d rxe0+rail0,rxe1+rail1";
    let mut check = rclink(&format!("check --json {devices}"));
    check.env("RCLINK_KEEPALIVE_INTERVAL", "1s").env("RCLINK_RETRY_COUNT", "2");
    let report = json(&success(check.output().unwrap()));
    assert_eq!(crate::check::named(&report, "passed").len(), 10, "{report}");

    let text = run(&format!("proto --memory registered {devices}"));
    assert_eq!(text.matches("50% on verbs:rxe0, 50% on verbs:rail0").count(), 4, "{text}");
}
