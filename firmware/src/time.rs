//! embassy-time's driver, in microseconds, on the board's two CMSDK timers. The first counts down
//! for ever and gives the time. The second interrupts at the next deadline, so there is no tick.

use core::cell::RefCell;
use core::task::Waker;

use cortex_m::interrupt::{self, Mutex};
use embassy_time_driver::Driver;
use embassy_time_queue_utils::Queue;

use crate::interrupts::Interrupt;

const CYCLES_PER_MICRO: u32 = 25;
/// The counter wraps after 171 s, so the alarm has it read well within that.
const LONGEST_ALARM_MICROS: u64 = 60_000_000;

embassy_time_driver::time_driver_impl!(static DRIVER: Timers = Timers(Mutex::new(RefCell::new(
    State { micros: 0, counter: u32::MAX, queue: Queue::new() }
))));

struct Timers(Mutex<RefCell<State>>);

struct State {
    micros: u64,
    /// The counter's value at the time `micros`.
    counter: u32,
    queue: Queue,
}

impl Timers {
    fn with<R>(&self, action: impl FnOnce(&mut State) -> R) -> R {
        interrupt::free(|section| action(&mut self.0.borrow(section).borrow_mut()))
    }
}

impl Driver for Timers {
    fn now(&self) -> u64 {
        self.with(State::now)
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        self.with(|state| {
            if state.queue.schedule_wake(at, waker) {
                state.wake_and_set_alarm();
            }
        });
    }
}

impl State {
    fn now(&mut self) -> u64 {
        let elapsed = self.counter.wrapping_sub(Register::CounterValue.read()) / CYCLES_PER_MICRO;
        self.counter = self.counter.wrapping_sub(elapsed * CYCLES_PER_MICRO);
        self.micros += u64::from(elapsed);
        self.micros
    }

    /// The alarm counts from when it is set, so a deadline that passes meanwhile is not missed.
    fn wake_and_set_alarm(&mut self) {
        let now = self.now();
        let micros = (self.queue.next_expiration(now) - now).min(LONGEST_ALARM_MICROS) as u32;
        Register::AlarmReload.write(micros * CYCLES_PER_MICRO);
    }
}

pub(crate) fn start() {
    const ENABLE: u32 = 1 << 0;
    const INTERRUPT: u32 = 1 << 3;
    Register::CounterReload.write(u32::MAX);
    Register::CounterControl.write(ENABLE);
    DRIVER.with(State::wake_and_set_alarm);
    Register::AlarmControl.write(ENABLE | INTERRUPT);
    Interrupt::Timer1.enable();
}

/// The alarm's handler, for [`bind_interrupts`](crate::bind_interrupts).
pub fn on_interrupt() {
    Register::AlarmClear.write(1);
    DRIVER.with(State::wake_and_set_alarm);
}

/// Writing a timer's reload value also restarts it from that value.
#[derive(Clone, Copy)]
enum Register {
    CounterControl = 0x4000_0000,
    CounterValue = 0x4000_0004,
    CounterReload = 0x4000_0008,
    AlarmControl = 0x4000_1000,
    AlarmReload = 0x4000_1008,
    AlarmClear = 0x4000_100c,
}

impl Register {
    fn address(self) -> *mut u32 {
        core::ptr::with_exposed_provenance_mut(self as usize)
    }

    fn read(self) -> u32 {
        // SAFETY: the board has this register, and a timer touches no memory.
        unsafe { self.address().read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as in `read`.
        unsafe { self.address().write_volatile(value) }
    }
}
