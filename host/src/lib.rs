//! The parts of rclink that need an operating system: allocation, a clock, sleeping, and opening
//! any backend in one call.
//!
//! ```
//! use rclink::{AmId, Config, Context, Message, prelude::*};
//!
//! let mut pair = rclink_host::loopback::pair(&Config::new())?;
//! pair.a.am_short_iov(pair.a_to_b, AmId::of::<1>(), &[b"hello"])?;
//!
//! let mut received = Vec::new();
//! pair.b.progress(&mut |_: &mut Context<_>, message: Message| received.extend(message.payload));
//! assert_eq!(String::from_utf8(received)?, "hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allocator;
mod backend;
mod device;
pub mod loopback;
mod open;
mod sleep;

pub use allocator::{AllocMethod, Allocator, allocate, allocate_for};
pub use backend::{Backend, UnknownBackend};
pub use device::Device;
pub use open::{Iface, connect, open, open_device, open_pair};
pub use sleep::{SystemClock, sleep};
