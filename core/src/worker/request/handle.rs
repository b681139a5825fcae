//! What a program sees of a request.

use core::fmt;
use core::hash::{Hash, Hasher};
use core::marker::PhantomData;

use crate::Error;
use crate::worker::label::Envelope;
use crate::worker::storage::{Handle, kind};

/// An operation that ends later, and then hands back a `T`. It takes memory until it is
/// [taken](crate::Worker::take) or [abandoned](crate::Worker::abandon).
#[must_use = "take it or abandon it, or it is never freed"]
pub struct Request<T>(pub(in crate::worker) Handle<kind::Request>, PhantomData<fn() -> T>);

impl<T> Request<T> {
    #[inline]
    pub(in crate::worker) const fn new(handle: Handle<kind::Request>) -> Self {
        Self(handle, PhantomData)
    }

    /// The same request, as one that hands back a `U`. Taking it checks that.
    pub(crate) const fn cast<U>(self) -> Request<U> {
        Request::new(self.0)
    }
}

impl<T> Clone for Request<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Request<T> {}

impl<T> PartialEq for Request<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Request<T> {}

impl<T> Hash for Request<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.0).finish()
    }
}

#[cfg(feature = "defmt")]
impl<T> defmt::Format for Request<T> {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "Request({})", self.0);
    }
}

/// The end of a request.
#[derive(Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[must_use = "the request may have failed"]
pub struct Finished<T> {
    /// Whether it succeeded.
    pub status: Result<(), Error>,
    /// The message that a receive matched, if it did.
    pub envelope: Option<Envelope>,
    /// What the request took, whether or not it succeeded; or an atomic's old value.
    pub data: T,
}

impl<T> Finished<T> {
    /// The data, if the request succeeded.
    ///
    /// # Errors
    /// The request's error. The data is then dropped.
    #[inline]
    pub fn into_result(self) -> Result<T, Error> {
        self.status.map(|()| self.data)
    }
}

/// A request with a [word of the program's](crate::Worker::set_user_data) that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[must_use = "take its request, or that is never freed"]
pub struct Completed {
    /// The program's word.
    pub user_data: u64,
    /// Whether the request succeeded.
    pub status: Result<(), Error>,
    /// The message that a receive matched, if it did.
    pub envelope: Option<Envelope>,
    pub(in crate::worker) request: Request<()>,
}

impl Completed {
    /// The request, to [take](crate::Worker::take) its data. If that is not a `T`, taking it is
    /// refused and changes nothing.
    pub const fn request<T>(&self) -> Request<T> {
        self.request.cast()
    }
}
