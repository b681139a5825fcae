//! Connecting two workers, or two ifaces, over any reliable stream of bytes.
//!
//! ```text
//! client                                       server
//! creates its end     request: address, data >
//!                                              the program decides; only then is an end created
//!                    < accept: address, data   and connected. Or: reject, with a reason
//! connects its end                    notify >
//!                                   < notify   the program gets its end
//! the program gets its end
//! ```
//!
//! A [`Handshake`] does no I/O, reads no clock and allocates nothing. It takes under 1,400 bytes,
//! buffers included. On a host, `rclink_host::connection` runs it over TCP.
//!
//! ```
//! use rclink::handshake::{ConnectError, Handshake, Stage};
//! # use rclink::transport::IfaceOps;
//! # use rclink::{Peer, Worker};
//! # struct Socket;
//! # impl Socket {
//! #     fn send(&mut self, bytes: &[u8]) -> usize { bytes.len() }
//! #     fn receive(&mut self, _: impl FnOnce(&[u8]) -> usize) {}
//! # }
//!
//! fn connect(worker: &mut Worker<impl IfaceOps>, socket: &mut Socket) -> Result<Peer, ConnectError> {
//!     let deadline = worker.now() + core::time::Duration::from_secs(5);
//!     let mut handshake = Handshake::client(b"sensor 7", deadline)?;
//!     loop {
//!         worker.progress();
//!         socket.receive(|bytes| handshake.feed(bytes));
//!         handshake.drain(|bytes| socket.send(bytes));
//!         if let Stage::Connected(peer) = handshake.poll(worker, worker.now())? {
//!             return Ok(peer);
//!         }
//!     }
//! }
//! ```

mod error;
mod frame;
mod machine;
mod owner;

pub use error::ConnectError;
pub use frame::MAX_DATA;
pub use machine::{Handshake, Stage, Watch};
pub use owner::{Connectable, Kind};

#[cfg(feature = "alloc")]
pub use crate::worker::Connector;
