//! An executor, a cable and a clock that a test steps.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};

use embassy_time::{Duration, MockDriver};

use crate::cable::Plug;

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    is_woken: Arc<Flag>,
}

/// Where a task leaves its output.
pub struct Outcome<T>(Rc<RefCell<Option<T>>>);

impl<T> Outcome<T> {
    pub fn take(&self) -> Option<T> {
        self.0.take()
    }
}

pub struct Stage {
    pub plugs: [Plug; 2],
    /// How often any task has been polled.
    pub polls: usize,
    tasks: Vec<Task>,
    /// Embassy has one clock, so the tests take turns.
    _clock: MutexGuard<'static, ()>,
}

impl Stage {
    pub fn new() -> Self {
        static CLOCK: Mutex<()> = Mutex::new(());
        let _clock = CLOCK.lock().unwrap_or_else(PoisonError::into_inner);
        MockDriver::get().reset();
        Self { plugs: [Plug::new(1), Plug::new(2)], polls: 0, tasks: Vec::new(), _clock }
    }

    pub fn spawn<T: 'static>(&mut self, future: impl Future<Output = T> + 'static) -> Outcome<T> {
        let outcome = Rc::new(RefCell::new(None));
        let place = outcome.clone();
        let future = Box::pin(async move { _ = place.replace(Some(future.await)) });
        self.tasks.push(Task { future, is_woken: Arc::new(Flag(true.into())) });
        Outcome(outcome)
    }

    /// Runs until every task sleeps and the cable is empty. The clock stands still.
    pub fn settle(&mut self) {
        for _ in 0..100_000 {
            let [a, b] = self.plugs.clone();
            if !self.poll_woken() && !(a.carry_to(&b) | b.carry_to(&a)) {
                return;
            }
        }
        panic!("the tasks never sleep");
    }

    pub fn pass(&mut self, millis: u64) {
        for _ in 0..millis {
            MockDriver::get().advance(Duration::from_millis(1));
            self.settle();
        }
    }

    /// Lets time pass until a task has ended.
    pub fn finish<T>(&mut self, outcome: Outcome<T>) -> T {
        self.settle();
        for _ in 0..30_000 {
            if let Some(output) = outcome.take() {
                return output;
            }
            self.pass(1);
        }
        panic!("the task never ends");
    }

    /// Runs a future that must need no timer.
    pub fn at_once<T: 'static>(&mut self, future: impl Future<Output = T> + 'static) -> T {
        let outcome = self.spawn(future);
        self.settle();
        outcome.take().expect("a wake-up was lost")
    }

    fn poll_woken(&mut self) -> bool {
        let before = self.polls;
        self.tasks.retain_mut(|task| {
            if !task.is_woken.0.swap(false, Ordering::Relaxed) {
                return true;
            }
            self.polls += 1;
            let waker = Waker::from(task.is_woken.clone());
            task.future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()
        });
        self.polls != before
    }
}
