//! Connecting by host and port: the [handshake](rclink::handshake) over TCP.
//!
//! ```
//! use std::time::Duration;
//! use rclink::{Config, Tag};
//! use rclink_host::connection::{connect, listen};
//! use rclink_host::{auto_devices, open_worker};
//!
//! let patience = Duration::from_secs(60);
//! let mut server = open_worker(auto_devices()?, &Config::new())?;
//! let mut client = open_worker(auto_devices()?, &Config::new())?;
//! let mut listener = listen("127.0.0.1:0")?;
//! let address = listener.local_addr();
//!
//! let caller = std::thread::spawn(move || {
//!     let peer = connect(&mut client, address, patience).unwrap();
//!     client.send(peer, Tag(1), b"hello", patience).unwrap();
//!     client.close(peer, patience).unwrap();
//! });
//! let peer = listener.accept(&mut server, patience)?;
//! let envelope = server.receive(Tag(1), &mut [0; 5], patience)?;
//! assert_eq!(envelope.source, peer);
//! # while !caller.is_finished() { server.progress(); }
//! # caller.join().unwrap();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Listener`] and a [`Connecting`] also work without blocking, for a worker or an iface. Call
//! `poll` until it gives `None`; then sleep until the one descriptor ([`AsFd`](std::os::fd::AsFd))
//! is readable, or `next_deadline`, which is on the [`SystemClock`](crate::SystemClock).

mod connecting;
mod door;
mod error;
mod established;
mod further;
mod line;
mod listener;
pub mod names;
mod request;
mod token;
mod wait;

pub use connecting::Connecting;
pub use error::Error;
pub use established::Connection;
pub use listener::{Event, Listener, listen};
pub use rclink::handshake::{ConnectError, Connectable, Kind, MAX_DATA, Watch};
pub use request::Request;
pub use wait::connect;
