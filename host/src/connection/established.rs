//! A connection that has been made.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};

use rclink::Peer;

use super::line::Line;
use super::{Connectable, Watch};

/// A connected [`Peer`] or [`Endpoint`](rclink::transport::Endpoint), and the socket that arranged it.
///
/// Most programs take the [`handle`](Self::handle) and drop this, which closes only the socket.
/// If both sides keep it, each can [`watch`](Self::watch) for the other's disconnection or death,
/// which on verbs is news seconds before keepalive brings it.
#[derive(Debug)]
pub struct Connection<H = Peer> {
    handle: H,
    line: Line,
}

impl<H: Copy> Connection<H> {
    pub(super) fn new(handle: H, line: Line) -> Self {
        Self { handle, line }
    }

    /// The peer or the endpoint, which is the program's to close.
    pub fn handle(&self) -> H {
        self.handle
    }

    /// The private data of the other side's request or acceptance.
    pub fn data(&self) -> &[u8] {
        self.line.handshake.data()
    }

    /// The other end of the socket.
    pub fn remote_addr(&self) -> SocketAddr {
        self.line.remote
    }

    /// Looks for news of the other side, without waiting. The descriptor is readable when there is
    /// some; stop polling it after anything but [`Watch::Quiet`]. The handle is left as it is.
    pub fn watch(&mut self) -> Watch {
        self.line.read();
        self.line.handshake.watch()
    }

    /// Aborts the peer or destroys the endpoint, and tells the other side. To lose no message,
    /// close or flush it first.
    #[doc(alias = "uct_ep_disconnect")]
    pub fn disconnect(mut self, owner: &mut impl Connectable<Handle = H>) {
        self.line.disconnect(owner);
    }

    /// Takes the socket, in blocking mode, for a protocol of the program's. Both sides must.
    ///
    /// # Errors
    /// If the process has no descriptor to spare, or the TCP device runs over the socket. It does if
    /// the other side has not kept its `Connection`, or a second call did not reach the same listener.
    pub fn into_stream(mut self) -> io::Result<TcpStream> {
        if self.line.is_taken() {
            let why = "the TCP device has the socket, since no second connection could be made";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        let stream = self.line.stream.try_clone()?;
        self.line.stream.disown();
        stream.set_nonblocking(false).map(|()| stream)
    }
}

impl<H> AsFd for Connection<H> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.line.stream.as_fd()
    }
}

impl<H> Drop for Connection<H> {
    fn drop(&mut self) {
        self.line.handshake.release();
        self.line.write();
    }
}
