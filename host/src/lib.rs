//! The parts of rclink that need an operating system: allocation, a clock, sleeping, opening any
//! backend in one call, and [connecting](connection) by host and port.
//!
//! ```
//! use std::time::Duration;
//! use rclink::{Config, Tag};
//!
//! let mut pair = rclink_host::loopback::worker_pair(&Config::new())?;
//! let (message, mut room) = (vec![7; 1 << 20], rclink_host::allocate(1 << 20)?);
//! let receive = pair.b.start_receive(Tag(1), room)?;
//!
//! // On one thread, a blocking call drives the peer while it waits.
//! let wait = (Duration::from_secs(5), || _ = pair.b.progress());
//! pair.a.send(pair.a_to_b, Tag(1), &message, wait)?;
//!
//! room = pair.b.wait(receive, Duration::from_secs(5))?.into_result()?;
//! assert_eq!(room[..], message[..]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The transport underneath is a complete interface too:
//!
//! ```
//! use rclink::transport::{AmId, Context, Message};
//! use rclink::{Config, prelude::*};
//!
//! let mut pair = rclink_host::loopback::iface_pair(&Config::new())?;
//! pair.a.am_short_iov(pair.a_to_b, AmId::of::<1>(), &[b"hello"])?;
//!
//! let mut received = Vec::new();
//! pair.b.progress(&mut |_: &mut Context<_>, message: Message| received.extend(message.payload));
//! assert_eq!(String::from_utf8(received)?, "hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Each module that may use it says so on its `mod` line.
#![deny(unsafe_code)]

mod allocator;
mod auto;
mod backend;
pub mod connection;
#[allow(unsafe_code)]
mod descriptor;
#[allow(unsafe_code)]
mod device;
mod device_name;
pub mod environment;
mod join;
pub mod loopback;
mod open;
mod sleep;
#[cfg(feature = "tokio")]
pub mod tokio;

pub use allocator::{AllocMethod, Allocator, allocate, allocate_for};
pub use auto::{AutoWorker, auto_devices, open_auto_worker};
pub use backend::{Backend, UnknownBackend};
pub use connection::names;
pub use device::Device;
pub use device_name::DeviceName;
pub use join::{connect_ifaces, connect_workers};
pub use open::{Iface, Worker, iface_on, open_iface, open_worker, worker_on};
pub use sleep::{Sleeping, SystemClock, sleep_iface, sleep_worker};
