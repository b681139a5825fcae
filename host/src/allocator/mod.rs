//! Buffers, from the first of a list of methods that works.

#[allow(unsafe_code)]
mod block;
#[allow(unsafe_code)]
mod slab;

use rclink::storage::Reservation;
use rclink::{Buffer, Config, MemoryOps, SetupError, SetupErrorKind};
use rustix::process::{Resource, getrlimit};

use self::block::{Block, HUGE_PAGE};
use self::slab::{MAX_PIECE, Slabs};

/// The step that fails when no method works.
pub const ALLOCATING: &str = "allocating memory";

/// The least that a limit on address space leaves of the default `memory_budget`.
const MIN_BUDGET: u64 = 16 << 20;

/// A way to get memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "uct_alloc_method_t")]
pub enum AllocMethod {
    /// Reserved huge pages. Passed over below 1 MiB, where it would waste most of one, and if
    /// `RDMAV_FORK_SAFE` is set without `RDMAV_HUGEPAGES_SAFE`.
    Huge,
    /// A mapping that is aligned and marked for transparent huge pages. Likewise passed over.
    Thp,
    /// The device's own memory. Passed over when there is no iface, or its device has none.
    #[doc(alias = "md")]
    Device,
    /// An anonymous mapping. Passed over below one page.
    Mmap,
    /// The global allocator.
    Heap,
}

/// An ordered list of [`AllocMethod`]s. The memory is zeroed, is aligned to at least 64 bytes, and
/// is freed when the last buffer and registration of it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ALLOC")]
pub struct Allocator<'a> {
    methods: &'a [AllocMethod],
}

impl<'a> Allocator<'a> {
    /// The device's own memory, since it serves that best; then the largest pages to be had.
    pub const DEFAULT: Allocator<'static> = {
        use AllocMethod::{Device, Heap, Huge, Mmap, Thp};
        Allocator::new(&[Device, Huge, Thp, Mmap, Heap])
    };

    /// Tries `methods` in this order.
    pub const fn new(methods: &'a [AllocMethod]) -> Self {
        Self { methods }
    }

    /// Allocates `len` bytes that are not registered anywhere.
    ///
    /// # Errors
    /// If no method works.
    pub fn allocate(&self, len: usize) -> Result<Buffer, SetupError> {
        self.first_that_works(len, || None)
    }

    /// Allocates `len` bytes, and registers them with `iface`. Buffers of up to 64 KiB share
    /// pages and registrations, and most take no system call.
    ///
    /// # Errors
    /// If no method works, or registering fails.
    #[doc(alias = "uct_iface_mem_alloc")]
    pub fn allocate_for(
        &self,
        iface: &mut impl MemoryOps,
        len: usize,
    ) -> Result<Buffer, SetupError> {
        if (1..=MAX_PIECE).contains(&len) {
            let kept = iface.allocator_state().take().and_then(|state| state.downcast().ok());
            let mut slabs: Box<Slabs> = kept.unwrap_or_default();
            let piece = slabs.take(self.methods, len, |len| self.allocate_whole(iface, len));
            *iface.allocator_state() = Some(slabs);
            if let Some(mut piece) = piece {
                // This does nothing unless the slab is from before the iface joined its worker.
                return iface.register(&mut piece).map(|()| piece);
            }
        }
        self.allocate_whole(iface, len)
    }

    fn allocate_whole(&self, iface: &mut impl MemoryOps, len: usize) -> Result<Buffer, SetupError> {
        let mut buffer = self.first_that_works(len, || iface.allocate(len).ok())?;
        iface.register(&mut buffer)?;
        Ok(buffer)
    }

    /// Allocates `len` bytes of which few will be touched: in small pages, if the methods allow.
    pub(crate) fn allocate_sparse(&self, len: usize) -> Result<Buffer, SetupError> {
        let may_map = self.methods.contains(&AllocMethod::Mmap);
        let block = may_map.then(|| Block::small_pages(len)).flatten();
        block.map_or_else(|| self.allocate(len), |block| Ok(block.into_buffer()))
    }

    /// Storage of `len` bytes for a worker with `config`. One that has a budget takes address space,
    /// whatever the methods, since it touches only what it uses and gives that back.
    pub(crate) fn for_worker(
        &self,
        config: &Config,
        len: usize,
    ) -> Result<Reservation, SetupError> {
        if config.worker.memory_budget == 0 {
            return self.allocate_sparse(len).map(Reservation::from);
        }
        let remedy = "lower memory_budget, or raise `ulimit -v`";
        let error = SetupError::new(
            SetupErrorKind::Exhausted,
            "reserving a worker's address space",
            remedy,
        );
        block::reserve(len).ok_or(error.with_value(len as u64, "bytes"))
    }

    fn first_that_works(
        &self,
        len: usize,
        mut from_device: impl FnMut() -> Option<Buffer>,
    ) -> Result<Buffer, SetupError> {
        if len == 0 {
            return Ok(Buffer::default());
        }
        let buffer = self.methods.iter().find_map(|method| {
            let block = match method {
                AllocMethod::Device => return from_device(),
                AllocMethod::Huge if len >= HUGE_PAGE / 2 && verbs_takes_huge_pages(is_set) => {
                    Block::huge_pages(len)
                }
                AllocMethod::Thp if len >= HUGE_PAGE / 2 => Block::transparent_huge_pages(len),
                AllocMethod::Mmap if len >= rustix::param::page_size() => Block::mapping(len),
                AllocMethod::Heap => Block::heap(len),
                _ => None,
            };
            block.map(Block::into_buffer)
        });
        let remedy = "no allocation method worked; ask for less, or allow more methods";
        let error = SetupError::new(SetupErrorKind::Exhausted, ALLOCATING, remedy);
        buffer.ok_or(error.with_value(len as u64, "bytes"))
    }
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

/// With fork support on, libibverbs marks each registration by 4 KiB pages, which the kernel refuses
/// within a reserved huge page, unless it has been told to expect those.
fn verbs_takes_huge_pages(is_set: impl Fn(&str) -> bool) -> bool {
    is_set("RDMAV_HUGEPAGES_SAFE") || !(is_set("RDMAV_FORK_SAFE") || is_set("IBV_FORK_SAFE"))
}

/// Halves the default `memory_budget` until a worker's `storage_bytes` are an eighth of `ulimit -v`
/// or less. They are only address space, but under that limit the program needs that too.
pub fn fit_address_space(config: &Config, storage_bytes: impl Fn(&Config) -> usize) -> Config {
    let (mut config, limit) = (config.clone(), getrlimit(Resource::As).current);
    if let Some(limit) = limit
        && config.worker.memory_budget == Config::new().worker.memory_budget
    {
        while storage_bytes(&config) as u64 > limit / 8 && config.worker.memory_budget > MIN_BUDGET
        {
            config.worker.memory_budget /= 2;
        }
    }
    config
}

/// [`Allocator::allocate`] with the default methods.
///
/// # Errors
/// If memory runs out.
pub fn allocate(len: usize) -> Result<Buffer, SetupError> {
    Allocator::DEFAULT.allocate(len)
}

/// [`Allocator::allocate_for`] with the default methods.
///
/// # Errors
/// If memory runs out, or registering fails.
pub fn allocate_for(iface: &mut impl MemoryOps, len: usize) -> Result<Buffer, SetupError> {
    Allocator::DEFAULT.allocate_for(iface, len)
}

#[cfg(test)]
mod tests {
    use super::AllocMethod::*;
    use super::*;

    #[test]
    fn huge_pages_are_passed_over_where_fork_support_would_refuse_them() {
        let with = |set: &[&str]| verbs_takes_huge_pages(|name| set.contains(&name));
        assert!(with(&[]) && with(&["RDMAV_FORK_SAFE", "RDMAV_HUGEPAGES_SAFE"]));
        assert!(!with(&["RDMAV_FORK_SAFE"]) && !with(&["IBV_FORK_SAFE"]));
    }

    #[test]
    fn each_method_gives_zeroed_aligned_memory_of_the_exact_length() {
        for (method, len, align) in
            [(Thp, HUGE_PAGE + 1, HUGE_PAGE), (Mmap, 5000, 4096), (Heap, 1, 64)]
        {
            let mut buffer = Allocator::new(&[method]).allocate(len).unwrap();
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % align), (len, 0));
            assert!(buffer.iter().all(|&byte| byte == 0));
            buffer.fill(1);
        }
    }

    #[test]
    fn methods_that_do_not_suit_are_passed_over_and_the_error_gives_the_size() {
        assert_eq!(Allocator::new(&[Huge, Thp, Device, Mmap, Heap]).allocate(8).unwrap().len(), 8);
        let error = Allocator::new(&[Huge, Thp, Device, Mmap]).allocate(8).unwrap_err();
        assert_eq!((error.kind(), error.value()), (SetupErrorKind::Exhausted, Some(8)));
        assert_eq!(allocate(usize::MAX).unwrap_err().kind(), SetupErrorKind::Exhausted);
    }
}
