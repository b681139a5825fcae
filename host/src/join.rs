//! Connecting two workers, or two ifaces, of one process.

use std::os::unix::net::UnixStream;

use rclink::handshake::Connectable;
use rclink::transport::{Endpoint, EndpointOps, IfaceOps};
use rclink::{Peer, SetupError, SetupErrorKind, Worker};
use rclink_tcp::Offer;

const FAILED_AT_ONCE: SetupError =
    SetupError::new(SetupErrorKind::Device, "connecting", "the new endpoint has failed");

/// Creates a peer on each of two workers of this process, and connects them. Separate programs
/// use [`connection`](crate::connection). Two TCP devices get a pair of Unix sockets, so that no port
/// is opened.
///
/// # Errors
/// Names the step that failed. Neither peer is left behind.
pub fn connect_workers(
    a: &mut Worker<impl IfaceOps>,
    b: &mut Worker<impl IfaceOps>,
) -> Result<(Peer, Peer), SetupError> {
    let on_a = a.create_peer()?;
    let connected = b.create_peer().and_then(|on_b| {
        let joined = join(
            (&mut *a, &mut *b),
            |(a, b), [of_a, of_b]| a.offer_socket(on_a, of_a) & b.offer_socket(on_b, of_b),
            |(a, b)| {
                // The second learns from the first's address which devices have refused.
                a.connect(on_a, &b.address(on_b).map_err(|_| FAILED_AT_ONCE)?)?;
                b.connect(on_b, &a.address(on_a).map_err(|_| FAILED_AT_ONCE)?)
            },
        );
        joined.map(|()| (on_a, on_b)).inspect_err(|_| _ = b.abort(on_b))
    });
    connected.inspect_err(|_| _ = a.abort(on_a))
}

/// Creates an endpoint on each of two ifaces of this process, and connects them.
///
/// # Errors
/// Names the step that failed. Neither endpoint is left behind.
pub fn connect_ifaces(
    a: &mut impl EndpointOps,
    b: &mut impl EndpointOps,
) -> Result<(Endpoint, Endpoint), SetupError> {
    let on_a = a.create_endpoint()?;
    let connected = b.create_endpoint().and_then(|on_b| {
        let joined = join(
            (&mut *a, &mut *b),
            |(a, b), [of_a, of_b]| a.attach_socket(on_a, of_a) & b.attach_socket(on_b, of_b),
            |(a, b)| {
                a.connect(on_a, &b.address(on_b).map_err(|_| FAILED_AT_ONCE)?)?;
                b.connect(on_b, &a.address(on_a).map_err(|_| FAILED_AT_ONCE)?)
            },
        );
        joined.map(|()| (on_a, on_b)).inspect_err(|_| _ = b.destroy_endpoint(on_b))
    });
    connected.inspect_err(|_| _ = a.destroy_endpoint(on_a))
}

/// Has `connect` connect two ends. `offer` makes an offer to each, and says whether both want it.
fn join<T>(
    mut ends: T,
    offer: impl Fn(&mut T, &mut [Offer; 2]) -> bool,
    connect: impl FnOnce(&mut T) -> Result<(), SetupError>,
) -> Result<(), SetupError> {
    let promises = &mut [Offer::Promise, Offer::Promise];
    offer(&mut ends, promises);
    connect(&mut ends)?;
    if offer(&mut ends, promises) {
        let remedy = "too many files are open; raise `ulimit -n`";
        let no_sockets = SetupError::new(SetupErrorKind::Exhausted, "connecting", remedy);
        let sockets: [_; 2] = UnixStream::pair().map_err(|_| no_sockets)?.into();
        offer(&mut ends, &mut sockets.map(|socket| Offer::Socket(Some(socket.into()))));
    }
    Ok(())
}
