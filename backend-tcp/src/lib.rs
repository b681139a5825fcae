//! rclink between any two hosts, over TCP.
//!
//! The device neither listens nor calls. Each QP is [offered](Offer) a socket that is connected
//! already, which `rclink_host::connection` takes from the handshake. It only sends messages, and a
//! worker makes puts, gets and atomics of those.
//!
//! | Module | Job |
//! |---|---|
//! | `frame` | the bytes on the wire |
//! | `input`, `output` | the two directions of one socket |
//! | `qp` | a QP's state, and the work requests that await their acknowledgement |
//! | `device` | the QPs together: polling, sleeping and failure |
//! | `socket` | the system calls |
//! | `fork` | keeping the sockets from forked children |

// Each module that may use it says so on its `mod` line.
#![deny(unsafe_code)]

mod device;
#[allow(unsafe_code)]
mod fork;
mod frame;
mod input;
#[allow(unsafe_code)]
mod output;
mod qp;
#[allow(unsafe_code)]
mod socket;

pub use device::{AdmittedSend, Offer, Tcp};
