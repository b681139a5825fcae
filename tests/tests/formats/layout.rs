//! Bytes, written down field by field.
//!
//! A layout has pairs of hex digits, `'text'` with no spaces, and comments from `#` to the end of
//! the line. `??` is a byte that its sender chooses freely, such as one of a request's id.

fn parse(layout: &str) -> Vec<Option<u8>> {
    let lines = layout.lines().map(|line| line.split('#').next().unwrap());
    let field = |field: &str| match field.strip_prefix('\'') {
        Some(text) => Vec::from_iter(text.strip_suffix('\'').unwrap().bytes().map(Some)),
        None => (0..field.len())
            .step_by(2)
            .map(|at| &field[at..at + 2])
            .map(|pair| (pair != "??").then(|| u8::from_str_radix(pair, 16).unwrap()))
            .collect(),
    };
    lines.flat_map(str::split_whitespace).flat_map(field).collect()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The bytes of a layout that has no free ones.
#[track_caller]
pub fn bytes(layout: &str) -> Vec<u8> {
    fill(layout, &[])
}

/// The bytes of a layout, with `free` in its free ones.
#[track_caller]
pub fn fill(layout: &str, free: &[u8]) -> Vec<u8> {
    let (layout, mut free) = (parse(layout), free.iter().copied());
    assert_eq!(layout.iter().filter(|byte| byte.is_none()).count(), free.len(), "free bytes");
    layout.into_iter().filter_map(|byte| byte.or_else(|| free.next())).collect()
}

/// Checks that `actual` is exactly `layout`, and returns its free bytes.
#[track_caller]
pub fn fit(actual: &[u8], layout: &str) -> Vec<u8> {
    let expected = parse(layout);
    assert_eq!(actual.len(), expected.len(), "{} is not {layout}", hex(actual));
    let pairs = actual.iter().zip(expected);
    let free = Vec::from_iter(pairs.filter(|(_, fixed)| fixed.is_none()).map(|(byte, _)| *byte));
    assert_eq!(hex(actual), hex(&fill(layout, &free)), "{layout}");
    free
}

#[test]
fn only_free_bytes_may_differ() {
    const LAYOUT: &str = "'a' 01?? # a comment\n ff";
    assert_eq!(fill(LAYOUT, &[7]), [b'a', 1, 7, 0xff]);
    assert_eq!(fit(&[b'a', 1, 7, 0xff], LAYOUT), [7]);
    for wrong in [&[b'a', 2, 7, 0xff][..], &[b'a', 1, 7], &[b'a', 1, 7, 0xff, 0]] {
        assert!(std::panic::catch_unwind(|| fit(wrong, LAYOUT)).is_err());
    }
}
