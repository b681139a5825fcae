//! A worker that Tokio drives, on the current-thread or the multi-threaded runtime.
//!
//! ```
//! use std::time::Duration;
//! use rclink::{Config, Tag};
//! use rclink_host::{auto_devices, open_worker, tokio::Worker};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! let server = Worker::new(open_worker(auto_devices()?, &Config::new())?)?;
//! let client = Worker::new(open_worker(auto_devices()?, &Config::new())?)?;
//! let mut listener = server.listen("127.0.0.1:0").await?;
//! let address = listener.local_addr();
//! let accepting = tokio::spawn(async move { listener.accept().await });
//!
//! let peer = client.connect(address, Duration::from_secs(60)).await?;
//! client.send_bytes(peer, Tag(1), b"hello").await?;
//!
//! let (envelope, bytes) = server.receive_bytes(Tag(1), 1024).await?;
//! assert_eq!((envelope.source, &bytes[..]), (accepting.await??, &b"hello"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod alarm;
#[allow(unsafe_code)]
mod bytes;
mod connect;
mod driver;
#[allow(unsafe_code)]
mod lock;
mod stream;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use rclink::task::SharedWorker;
use rclink::transport::IfaceOps;
use rclink::{SetupError, SetupErrorKind};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use self::alarm::Alarm;
pub use self::connect::Listener;
use self::driver::{Chore, Driver};
pub use self::lock::SystemLock;
use self::stream::Streams;
pub use self::stream::{Port, Stream, StreamListener};
use crate::Iface;
use crate::descriptor::for_polling;

/// A handle to a worker, which a task of its own drives until the last clone is dropped. The task
/// then sends what the worker has accepted, for up to `cancel_timeout`.
///
/// It dereferences to a [`SharedWorker`], which has the operations on buffers. All the futures are
/// `Send`. If the runtime shuts down, those that would wait give
/// [`Canceled`](rclink::Error::Canceled).
pub struct Worker<I = Iface>(Arc<Owner<I>>);

struct Owner<I> {
    shared: Arc<SharedWorker<I, SystemLock>>,
    streams: Streams,
    /// The driver does these, and ends once this is dropped.
    chores: UnboundedSender<Chore<I>>,
}

impl<I: IfaceOps + Send + 'static> Worker<I> {
    /// Starts a task on the current runtime to drive `worker`. It sleeps whenever it has no work.
    ///
    /// # Errors
    /// Outside a runtime, or if a device has no event descriptor.
    ///
    /// # Panics
    /// As Tokio's own types do, if the runtime was built without I/O or timers.
    pub fn new(worker: rclink::Worker<I>) -> Result<Self, SetupError> {
        Self::with_busy_poll(worker, Duration::ZERO)
    }

    /// As [`new`](Self::new), but after any work the task looks for more for `busy_poll` before it
    /// sleeps, which saves the wake-up on a quick reply. Other tasks still run meanwhile.
    pub fn with_busy_poll(
        mut worker: rclink::Worker<I>,
        busy_poll: Duration,
    ) -> Result<Self, SetupError> {
        use SetupErrorKind::{Exhausted, Invalid, Unsupported};
        let failure = |kind, remedy| SetupError::new(kind, "starting a worker's task", remedy);
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| failure(Invalid, "call it within a Tokio runtime"))?;
        let own = Vec::from_iter(worker.ifaces().iter().map(I::event_descriptor));
        let descriptors: Option<Vec<_>> =
            own.iter().map(|own| for_polling(own.as_ref()?)).collect();
        let descriptors =
            descriptors.ok_or(failure(Unsupported, "a device has no event descriptor"))?;
        let mut alarm = Alarm::new(descriptors).map_err(|error| match error.raw_os_error() {
            Some(code) => failure(Exhausted, "raise `ulimit -n`").with_os_error(code),
            None => failure(Invalid, "the runtime is shutting down"),
        })?;

        if busy_poll.is_zero() {
            worker.expect_sleep();
        }
        let streams = Streams::default();
        worker.set_multiplexer(Box::new(streams.clone()));
        let shared = Arc::new(SharedWorker::with_lock(worker, SystemLock::default()));
        for index in (0..own.len()).filter(|&index| shared.use_edges(index)) {
            alarm.use_edges(index);
        }
        let (chores, receiver) = unbounded_channel();
        let driver = Driver {
            shared: shared.clone(),
            streams: streams.clone(),
            alarm,
            watches_connector: false,
            busy_poll,
            chores: receiver,
        };
        runtime.spawn(driver.run());
        Ok(Self(Arc::new(Owner { shared, streams, chores })))
    }
}

impl<I: IfaceOps> Worker<I> {
    fn streams(&self) -> &Streams {
        &self.0.streams
    }

    /// Does what a `Drop` has to do with the worker. Inside `with`, that is left to the driver.
    fn clean_up(&self, chore: impl FnOnce(&mut rclink::Worker<I>) + Send + 'static) {
        if self.is_lent() {
            // With no driver, the worker does nothing more.
            let _ = self.0.chores.send(Box::new(chore));
        } else if !self.is_inherited() {
            self.with(chore);
        }
    }
}

impl<I> Deref for Worker<I> {
    type Target = SharedWorker<I, SystemLock>;

    fn deref(&self) -> &Self::Target {
        &self.0.shared
    }
}

impl<I> Clone for Worker<I> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<I> fmt::Debug for Worker<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}
