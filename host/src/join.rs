//! Connecting two workers, or two ifaces, of one process.

use rclink::transport::{Endpoint, EndpointOps, IfaceOps};
use rclink::{Peer, SetupError, SetupErrorKind, Worker};

const FAILED_AT_ONCE: SetupError =
    SetupError::new(SetupErrorKind::Device, "connecting", "the new endpoint has failed");

/// Creates a peer on each of two workers of this process, and connects them. Separate programs
/// use [`connection`](crate::connection).
///
/// # Errors
/// Names the step that failed. Neither peer is left behind.
pub fn connect_workers(
    a: &mut Worker<impl IfaceOps>,
    b: &mut Worker<impl IfaceOps>,
) -> Result<(Peer, Peer), SetupError> {
    let on_a = a.create_peer()?;
    let connected = b.create_peer().and_then(|on_b| {
        let addresses = a.address(on_a).and_then(|of_a| Ok((of_a, b.address(on_b)?)));
        let joined = addresses
            .map_err(|_| FAILED_AT_ONCE)
            .and_then(|(of_a, of_b)| a.connect(on_a, &of_b).and_then(|()| b.connect(on_b, &of_a)));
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
        let joined = join(a, on_a, b, on_b).and_then(|()| join(b, on_b, a, on_a));
        joined.map(|()| (on_a, on_b)).inspect_err(|_| _ = b.destroy_endpoint(on_b))
    });
    connected.inspect_err(|_| _ = a.destroy_endpoint(on_a))
}

fn join(
    iface: &mut impl EndpointOps,
    endpoint: Endpoint,
    peer: &impl EndpointOps,
    peer_endpoint: Endpoint,
) -> Result<(), SetupError> {
    iface.connect(endpoint, &peer.address(peer_endpoint).map_err(|_| FAILED_AT_ONCE)?)
}
