//! rclink on InfiniBand and RoCE NICs, through libibverbs.
//!
//! [`Verbs`] is a device for an `RcIface`. The library is opened at run time, so a program builds
//! and starts without it.
//!
//! ```no_run
//! use rclink::device::DeviceOps;
//!
//! for name in rclink_verbs::device_names()? {
//!     let device = rclink_verbs::Verbs::new(Some(&name))?;
//!     println!("{name}: {} MB/s", device.info().performance.bandwidth_mb_s);
//! }
//! # Ok::<(), rclink::SetupError>(())
//! ```

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod device;
mod error;
mod port;
mod queues;
#[allow(unsafe_code)]
mod sender;
#[allow(unsafe_code)]
mod sys;
#[cfg(test)]
#[allow(unsafe_code)]
mod tests;

pub use device::Verbs;
use rclink::SetupError;

/// The names of the active InfiniBand and RoCE ports that rclink can use, such as `mlx5_0:1`.
///
/// # Errors
/// If there is none, or no libibverbs. The error says what to install.
pub fn device_names() -> Result<Vec<String>, SetupError> {
    port::active_names(&sys::Functions::load()?)
}

/// The name of a port, or of a device that does not open, and why rclink cannot use it.
pub type PortStatus = (String, Result<(), SetupError>);

/// Every RDMA port of this host, whether or not rclink can use it.
///
/// # Errors
/// If there is no device, or no libibverbs. The error says what to install.
pub fn ports() -> Result<Vec<PortStatus>, SetupError> {
    port::survey(&sys::Functions::load()?)
}
