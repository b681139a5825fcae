//! A flush, which ends once all that was posted before it has been acknowledged.
//!
//! ```text
//! initiator                              target
//!   | FLUSH ----------------------------> |    first, if its CPU has had puts to store
//!   | <---------------------- FLUSH_REPLY |
//!   | <------ ATOMIC_REPLY, GET_REPLY ... |    for any atomics and gets that its CPU serves
//!   | the transport's flush ============> |    its device acknowledges
//! ```

use crate::ops::{EndpointOps, IfaceOps};
use crate::worker::send_queue::{Sender, Step};
use crate::worker::storage::RequestId;
use crate::{Error, Invalid};

impl<I: IfaceOps> Sender<'_, I> {
    pub(super) fn step_flush(&mut self, id: RequestId) -> Result<Step, Error> {
        let step = self.post_flush(id)?;
        if step == Step::Advanced {
            self.state.end(id, Ok(()));
        }
        Ok(step)
    }

    /// Has a request await the transport's flush. It fails if the peer has refused a put, or an
    /// atomic that nobody was waiting for.
    pub(super) fn post_flush(&mut self, id: RequestId) -> Result<Step, Error> {
        if !self.confirm_puts() || !self.peer().remote.are_answered() {
            return Ok(Step::Held);
        }
        if let Some(completion) = self.iface.flush(self.lane.endpoint)? {
            self.await_completion(id, completion)?;
        }
        if core::mem::take(&mut self.peer().remote.was_one_refused) {
            self.state.fail(id, Invalid::AccessDenied.into());
        }
        Ok(Step::Advanced)
    }
}
