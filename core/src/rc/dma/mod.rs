//! Lending memory to the device, and taking it back: all the engine's `unsafe` calls of it.
//!
//! Each function here that posts also records who holds the work request's memory, so no caller can
//! do one without the other. The rest of the engine must keep two rules:
//!
//! - It ends an operation, or frees a send buffer, only once the device has reported its WR or a
//!   later one, has destroyed the QP or has closed. `complete` and `teardown` do that.
//! - While a handler runs, nothing polls, arms, refills or closes the device, or destroys a QP. A
//!   [`Context`](crate::ops::Context) has no method that does.

mod bind;
mod copied;
mod fetch;
mod long;
mod post;
mod register;
mod take;
mod zero_copy;

pub(super) use copied::Form;
pub(super) use post::Control;
pub(super) use zero_copy::Payload;
