//! Connecting by name: each worker listens, and `progress` connects to another on first use.
//!
//! ```
//! use std::time::Duration;
//! use rclink::{Config, Tag};
//! use rclink_host::names::ByName;
//! use rclink_host::{auto_devices, open_worker};
//!
//! let patience = Duration::from_secs(60);
//! let mut a = open_worker(auto_devices()?, &Config::new())?;
//! let mut b = open_worker(auto_devices()?, &Config::new())?;
//! let name_of_a = a.listen_by_name("127.0.0.1:0")?;
//! let name_of_b = b.listen_by_name("127.0.0.1:0")?;
//!
//! let to_b = a.peer_named(&name_of_b)?;
//! a.send(to_b, Tag(1), b"hello", (patience, || _ = b.progress()))?;
//! let envelope = b.receive(Tag(1), &mut [0; 5], patience)?;
//! assert_eq!(b.name_of(envelope.source), Some(name_of_a));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attempt;
mod book;
mod name;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use rclink::transport::IfaceOps;
use rclink::{Peer, SetupError, SetupErrorKind, Worker};

use self::book::Book;
pub use self::name::{BadName, Name};
use super::token::Token;
use super::{Error, Listener};

/// The methods by which a [`Worker`] connects by name.
pub trait ByName {
    /// Listens on the first of the addresses that can be bound, and gives the worker its name. Port 0
    /// takes any that is free. From now on, its `progress` admits the callers that have the name.
    ///
    /// # Errors
    /// If no address can be bound, or the worker has a name already. A name holds one address, so a
    /// wildcard such as `0.0.0.0` is refused.
    fn listen_by_name(&mut self, address: impl ToSocketAddrs) -> Result<Name, Error>;

    /// Listens on `address` under a name that the others have already: a [public](Name::public) one, or
    /// that of an earlier worker. The address may be a wildcard, or lie behind one that is translated.
    ///
    /// # Errors
    /// If the address cannot be bound, or the worker has a name already.
    fn listen_as(&mut self, name: Name, address: SocketAddr) -> Result<(), Error>;

    /// The worker's own name, if it has one.
    fn name(&self) -> Option<Name>;

    /// The peer for the worker with this name, which may be its own. It takes operations at once, and
    /// the first of them has `progress` connect it, however long the other side takes to answer.
    ///
    /// A name has one peer, whichever side calls first, until that is closed or aborted.
    ///
    /// # Errors
    /// If this worker has no name, or `max_endpoints` peers.
    fn peer_named(&mut self, name: &Name) -> Result<Peer, SetupError>;

    /// The name of a peer that was made by [`peer_named`](Self::peer_named), or that has called.
    fn name_of(&self, peer: Peer) -> Option<Name>;

    /// Why a named peer could not be connected, if that is how it ended. Its requests say only that
    /// it is [`Unreachable`](rclink::Fault::Unreachable).
    fn connect_error(&self, peer: Peer) -> Option<&Error>;
}

const LISTENING: &str = "listening by name";

fn refusal(why: &str) -> Error {
    Error::io(LISTENING, io::Error::other(why))
}

/// Gives a worker its listener and its name.
fn adopt<I: IfaceOps>(worker: &mut Worker<I>, listener: Listener, name: Name) -> Result<(), Error> {
    if worker.connector().is_some() {
        return Err(refusal("the worker has a name already"));
    }
    let book = Book::new(listener, name).map_err(|errno| Error::io(LISTENING, errno))?;
    worker.set_connector(Box::new(book));
    Ok(())
}

fn book_of<I: IfaceOps>(worker: &Worker<I>) -> Option<&Book> {
    worker.connector()?.as_any().downcast_ref()
}

impl<I: IfaceOps> ByName for Worker<I> {
    fn listen_by_name(&mut self, address: impl ToSocketAddrs) -> Result<Name, Error> {
        let addresses = super::wait::resolve(address)?;
        if addresses.iter().any(|address| address.ip().is_unspecified()) {
            return Err(refusal(
                "a name holds one address; give the one by which the others reach this host",
            ));
        }
        let listener = super::listen(&addresses[..])?;
        let token = Token::random().map_err(|errno| Error::io(LISTENING, errno))?;
        let name = Name::new(listener.local_addr(), token);
        adopt(self, listener, name).map(|()| name)
    }

    fn listen_as(&mut self, name: Name, address: SocketAddr) -> Result<(), Error> {
        adopt(self, super::listen(address)?, name)
    }

    fn name(&self) -> Option<Name> {
        book_of(self).map(|book| book.name)
    }

    fn peer_named(&mut self, name: &Name) -> Result<Peer, SetupError> {
        let remedy = "this worker has no name; call `listen_by_name` first";
        let nameless = SetupError::new(SetupErrorKind::Invalid, "finding a peer by name", remedy);
        let found = self.with_connector(|connector, worker| {
            Some(connector.as_any_mut().downcast_mut::<Book>()?.peer_for(worker, *name))
        });
        found.flatten().unwrap_or(Err(nameless))
    }

    fn name_of(&self, peer: Peer) -> Option<Name> {
        book_of(self)?.entry(peer).map(|entry| entry.name)
    }

    fn connect_error(&self, peer: Peer) -> Option<&Error> {
        book_of(self)?.entry(peer)?.failure.as_ref()
    }
}
