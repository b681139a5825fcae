//! `rclink proto`.

use serde_json::Value;

use crate::support::{failure, json, rclink, run, success};

const OPERATIONS: [&str; 4] = ["tag_send", "tag_send_sync", "put", "get"];

fn tables(flags: &str) -> Vec<Value> {
    json(&run(&format!("proto --json {flags}"))).as_array().unwrap().clone()
}

fn ranges(table: &Value) -> &[Value] {
    table["ranges"].as_array().unwrap()
}

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn json_gives_every_size_of_every_operation_one_protocol() {
    for flags in ["-b loopback", "-b shm", "--pipelined --memory registered", "--memory device"] {
        let tables = tables(flags);
        assert!(tables.iter().map(|table| &table["operation"]).eq(&OPERATIONS));
        for table in &tables {
            assert_eq!(keys(table), ["operation", "ranges"]);
            let mut next = Some(0);
            for range in ranges(table) {
                assert_eq!(keys(range), ["max", "min", "protocol"]);
                assert_eq!(range["min"], next.unwrap(), "{table}");
                next = range["max"].as_u64().map(|max| max + 1);
            }
            assert_eq!(next, None, "{table}");
        }
        assert_eq!(ranges(&tables[0])[0]["protocol"], "eager_short");
    }
}

#[test]
fn registered_memory_goes_without_a_copy_sooner() {
    let zero_copy_from = |flags| {
        let tables = tables(flags);
        let range = ranges(&tables[2]).iter().find(|range| range["protocol"] == "put_zcopy");
        range.map_or(u64::MAX, |range| range["min"].as_u64().unwrap())
    };
    assert!(zero_copy_from("--memory registered") < zero_copy_from(""));
}

#[test]
fn a_stream_has_other_thresholds() {
    assert_ne!(tables("--pipelined"), tables(""));
}

#[test]
fn the_text_says_where_each_range_starts_and_why() {
    let text = run("proto");
    for range in tables("").iter().flat_map(ranges) {
        let (start, protocol) = (format!("  {}..", range["min"]), range["protocol"].as_str());
        let parts = [protocol.unwrap(), "cheapest", " n ", "bytes at a time"];
        let is_its_row =
            |line: &str| line.starts_with(&start) && parts.iter().all(|part| line.contains(part));
        assert!(text.lines().any(is_its_row), "{range} is not in\n{text}");
    }
}

#[test]
fn the_plot_marks_every_change_of_protocol() {
    let path = format!("{}/proto.svg", env!("CARGO_TARGET_TMPDIR"));
    let output = rclink("proto --json --svg").arg(&path).output().unwrap();
    let (tables, svg) = (json(&success(output)), std::fs::read_to_string(path).unwrap());
    assert!(svg.starts_with("<svg ") && svg.ends_with("</svg>\n"));
    assert!(!svg.contains("NaN") && !svg.contains("inf"));

    let tables = tables.as_array().unwrap();
    let changes = Vec::from_iter(tables.iter().flat_map(|table| &ranges(table)[1..]));
    assert_eq!(svg.matches("<circle").count(), changes.len());
    for range in changes {
        assert!(svg.contains(&format!(">{}<", range["min"])), "{range}");
        assert!(svg.contains(&format!(">{}<", range["protocol"].as_str().unwrap())), "{range}");
    }
}

#[test]
fn bad_arguments_are_named() {
    for (arguments, cause) in [
        ("proto --svg /dev/null/plot.svg", "cannot write /dev/null/plot.svg"),
        ("proto --memory paper", "registered"),
        ("proto -d nowhere", "nowhere"),
    ] {
        let message = failure(rclink(arguments).output().unwrap());
        assert!(message.contains(cause), "{message}");
    }
}
