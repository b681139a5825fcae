//! `rclink config`, and the environment's effect on the other commands.

use std::process::Output;

use crate::support::{failure, json, rclink, run, success};

fn with(variables: &[(&str, &str)], arguments: &str) -> Output {
    rclink(arguments).envs(variables.iter().copied()).output().unwrap()
}

#[test]
fn each_setting_is_listed_with_its_value_default_and_meaning() {
    let variables = [("RCLINK_RC_SEG_SIZE", " 16 kib")];
    let entries = json(&success(with(&variables, "config --json")));
    let entries = entries.as_array().unwrap();
    assert_eq!(entries.len(), rclink::settings::all().len() + 1);
    let entry = entries.iter().find(|entry| entry["name"] == "RCLINK_SEG_SIZE").unwrap();
    assert_eq!([&entry["value"], &entry["default"]], ["16K", "8256"]);
    assert_eq!(entry["set_by"], "RCLINK_RC_SEG_SIZE");

    let listing = success(with(&variables, "config"));
    for entry in entries {
        let [name, value, default, meaning] =
            ["name", "value", "default", "meaning"].map(|key| entry[key].as_str().unwrap());
        let line = format!("\n{name}={value}");
        let block = listing.split("\n\n").find(|block| block.contains(&line)).expect(name);
        assert!(block.contains(meaning) && block.contains(&format!("Default: {default}.")));
    }
}

#[test]
fn a_bad_value_stops_every_command_but_not_the_help() {
    let variables = [("RCLINK_TIMEOUT", "soon")];
    for command in ["config", "info", "demo", "proto", "perf"] {
        let error = failure(with(&variables, command));
        assert!(error.contains(r#"RCLINK_TIMEOUT="soon""#) && error.contains("or inf"), "{error}");
    }
    assert!(success(with(&variables, "--help")).contains("config"));
}

#[test]
fn warnings_go_to_standard_error_and_change_nothing() {
    let output = with(&[("RCLINK_MAX_BCOPY", "1k"), ("RCLINK_TIMEOTU", "2s")], "config --json");
    let warnings = String::from_utf8(output.stderr.clone()).unwrap();
    assert!(
        warnings.contains("mean RCLINK_SEG_SIZE?") && warnings.contains("mean RCLINK_TIMEOUT?")
    );
    assert_eq!(success(output), run("config --json"));
}

#[test]
fn info_shows_the_limits_that_the_settings_give() {
    let info = json(&success(with(&[("RCLINK_SEG_SIZE", "2k")], "info --json")));
    assert_eq!(info["backends"][0]["devices"][0]["capabilities"]["limits"]["max_am_bcopy"], 2047);
}

#[test]
fn a_setting_that_a_device_refuses_is_named_by_its_variable() {
    for command in ["demo", "proto"] {
        let error = failure(with(&[("RCLINK_IB_SL", "3")], command));
        assert!(error.starts_with("error: RCLINK_IB_SL cannot be applied"), "{error}");
    }
    let info = success(with(&[("RCLINK_IB_SL", "3")], "info"));
    assert!(
        info.contains("device loopback: unavailable: RCLINK_IB_SL cannot be applied"),
        "{info}"
    );
}

#[test]
fn the_tool_makes_progress_in_both_directions_and_says_so() {
    let output = with(&[("RCLINK_PROGRESS", "none")], "demo Cargo.toml");
    assert!(String::from_utf8_lossy(&output.stderr).contains("whatever RCLINK_PROGRESS says"));
    success(output);
}

#[test]
fn proto_follows_a_threshold() {
    let ranges = |variables| success(with(variables, "proto --json"));
    assert!(ranges(&[("RCLINK_RNDV_THRESH", "12345")]).contains(":12345,"));
    assert!(!ranges(&[]).contains(":12345,"));
}

#[test]
fn commands_allocate_as_they_are_told() {
    // Storage never comes from a device, and `proto` allocates nothing else.
    for command in ["demo", "proto"] {
        let error = failure(with(&[("RCLINK_ALLOC", "md")], command));
        assert!(
            error.contains("RCLINK_ALLOC") && error.contains("no allocation method"),
            "{error}"
        );
    }
}

#[test]
fn the_manual_names_real_settings_and_their_real_defaults() {
    let listing = run("config");
    let manual = include_str!("../../../docs/settings.md");
    let (_, defaults) = manual.split_once("## Defaults that differ").unwrap();
    let rows: Vec<Vec<_>> = defaults
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect())
        .collect();
    assert!(!rows.is_empty());
    for row in rows {
        assert!(listing.contains(&format!("\nRCLINK_{}={}\n", row[1], row[3])), "{row:?}");
    }
}
