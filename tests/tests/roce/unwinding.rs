//! A link is safe to implement, so it may panic in the middle of a post.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;

use rclink::transport::RemoteKey;

use crate::bench::*;
use crate::gated::Gated;

/// The iface has not counted the work of a post that unwinds, and gives its id to the next. If that
/// work went on, its completion would hand back the next one's buffer while the device writes it.
fn assert_next_buffer_is_safe(post: impl FnOnce(&mut Bench<Gated>, RemoteKey)) {
    let config = config(|config| config.tx_cq_moderation = 0);
    let (mut bench, breaks) =
        Gated::bench(&config, |breaks| !breaks || resume_unwind(Box::new("the driver broke")));
    let (_region, key) = region(&mut bench.b, &[7; 100 * MTU], Access::all());

    breaks.store(true, Relaxed);
    catch_unwind(AssertUnwindSafe(|| post(&mut bench, key))).unwrap_err();
    let room = registered(&mut bench.a, &[0; 100 * MTU]);
    let get = bench.a.get_zcopy(bench.ab, key, room).unwrap();
    let done = bench.finish(get);
    let when_handed_back = done.buffers[0].to_vec();
    bench.rounds(200);
    assert!(*done.buffers[0] == *when_handed_back, "the device wrote the program's buffer");
    assert!(matches!(done.status, Err(Error::ConnectionLost(_))));
}

#[test]
fn a_link_that_panics_in_a_post_fails_the_endpoint() {
    assert_next_buffer_is_safe(|bench, key| _ = bench.a.get_bcopy(bench.ab, key, 8));
}

#[test]
fn a_link_that_panics_in_an_inline_post_fails_the_endpoint() {
    assert_next_buffer_is_safe(|bench, _| _ = bench.a.am_short(bench.ab, ID, 0, &[]));
}
