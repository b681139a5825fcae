//! An in-process fabric for rclink, as strict as a NIC, with no `std` and no allocator.
//!
//! [`Loopback`] ports join a [`Fabric`]. Posting only queues work: it is carried out when any port
//! is polled, or at once while one sleeps, so a buffer that is reused too early shows. Keys,
//! bounds, rights, alignment and queue depths are checked as the work runs, and a failure puts the
//! queue pair in its error state and flushes the rest. A receiver with no buffer, and a peer that
//! has not connected yet, are retried by the iface's clock. A peer that is gone fails at once.
//!
//! A queue pair that is stopped while a message is on its way keeps a receive buffer until the next
//! tick. Destroying one loses the buffers that it has not handed back and, for every other queue
//! pair, its send completions too: NICs differ in that.
//!
//! On a host, `rclink_host::loopback::iface_pair` makes a connected pair in one line. Elsewhere:
//!
//! ```
//! use rclink::transport::RcIface;
//! use rclink::{Buffer, Config, Instant, prelude::*};
//! use rclink_loopback::{Fabric, Loopback};
//!
//! let memory = |len| Buffer::from_static(vec![0; len].leak());
//! let config = Config::small();
//! let fabric = Fabric::new(memory(Fabric::STORAGE_BYTES))?;
//! let port = Loopback::new(&fabric, &config, memory(Loopback::storage_bytes(&config)))?;
//! let mut iface = RcIface::open(port, &config, memory(config.iface_storage_bytes()),
//! &Instant::default)?;
//!
//! let (a, b) = (iface.create_endpoint()?, iface.create_endpoint()?);
//! iface.connect(a, &iface.address(b)?)?;
//! iface.connect(b, &iface.address(a)?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod device;
mod drain;
#[allow(unsafe_code)]
mod fabric;
mod faulty;
#[allow(unsafe_code)]
mod link;
#[allow(unsafe_code)]
mod notifier;
mod port;
mod queue_pair;
mod ring;
#[allow(unsafe_code)]
mod transfer;

pub use device::Loopback;
pub use fabric::Fabric;
pub use faulty::{Faulty, Feature, Odds, Tally};
pub use notifier::Notifier;
