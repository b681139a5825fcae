//! What befalls the workers, besides what their devices and their network do all the time.

use rclink::Fault;
use rclink_tests::dice::Dice;

use crate::network::Network;
use crate::program::Stage;
use crate::setup::ABSENCE;
use crate::tally::Count;
use crate::world::{Node, World, pass};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    Pause,
    /// Some workers compute for longer than `cancel_timeout`, while the others poll seldom.
    Absence,
    /// Some workers stop for as long as the others need to finish all that does not involve them.
    Freeze,
    /// A device takes no post for a while.
    Hold,
    Close,
    Abort,
    Death,
    /// One connection's QP fails.
    QpFailure,
    /// A device fails whichever work comes next.
    DeviceFailure,
    SetupFailure,
    /// Some workers have short timeouts.
    Haste,
}

impl Hazard {
    /// A run has only some, so that the harsh ones do not always hide what the mild ones do.
    pub fn draw(dice: &mut Dice) -> Vec<Self> {
        use Hazard::*;
        let mild = [Pause, Absence, Hold, Close].map(|hazard| (hazard, 2));
        let harsh =
            [Freeze, Abort, Death, QpFailure, DeviceFailure, SetupFailure, Haste].map(|h| (h, 5));
        let all = mild.into_iter().chain(harsh);
        all.filter_map(|(hazard, odds)| dice.one_in(odds).then_some(hazard)).collect()
    }
}

impl<N: Network> World<N> {
    pub fn strike(&mut self) {
        if self.hazards.is_empty() {
            return;
        }
        let (hazard, node) = (self.dice.pick(&self.hazards), self.any_node());
        let end = self.dice.find(self.ends.len(), |end| {
            self.ends[end].node == node && self.ends[end].stage == Stage::Open
        });
        trace!(self, "{hazard:?} strikes node {node}, end {end:?}");
        // A script wakes no sleeper.
        let iface = self.dice.below(self.nodes[node].worker().ifaces().len());
        let (dice, device) = (&mut self.dice, self.nodes[node].devices().nth(iface).unwrap());
        match (hazard, end) {
            (Hazard::Pause, _) => {
                self.nodes[node].pause = dice.below(60);
                self.tally.note(Count::Pause);
            }
            (Hazard::Absence, _) => self.absent(),
            (Hazard::Freeze, _) => self.freeze(),
            (Hazard::Hold, _) => {
                let blocks = dice.one_in(2);
                device.block_posts(blocks);
                self.tally.add(Count::Hold, blocks);
            }
            (Hazard::Close, Some(end)) if dice.one_in(2) => self.close(end),
            (Hazard::Abort, Some(end)) => self.abort(end),
            (Hazard::Death, _) if dice.one_in(3) => self.kill(node),
            (Hazard::QpFailure, Some(end)) => {
                let (iface, endpoint) = self.route(end);
                iface.device().fail_endpoint(endpoint, Fault::Unreachable).unwrap();
                self.break_connection(end);
                self.tally.note(Count::QpFailure);
            }
            (Hazard::DeviceFailure, _) => {
                let skip = dice.below(8) as u32;
                match dice.below(7) {
                    0 | 1 => device.fail_post(skip, Fault::Device),
                    2 | 3 => device.fail_completion(skip, Fault::Unreachable),
                    4 | 5 => device.fail_arrival(skip, Fault::Device),
                    _ => {
                        device.fail_device();
                        // That iface takes no more peers, so the program needs another worker to go on.
                        self.add_node();
                    }
                }
                self.nodes[node].is_fragile = true;
                self.tally.note(Count::QpFailure);
            }
            (Hazard::SetupFailure, _) => {
                device.fail_setup_step(dice.below(3) as u32);
                self.nodes[node].fails_setup = true;
                self.tally.note(Count::SetupFailure);
            }
            _ => {}
        }
    }

    /// Holds up the work of some device or lets it go on, so that lanes overtake each other.
    pub fn congest(&mut self) {
        let (node, is_congested) = (self.any_node(), self.dice.one_in(3));
        let iface = self.dice.below(self.nodes[node].devices().count());
        N::congest(self.nodes[node].devices().nth(iface).unwrap().inner(), is_congested);
        self.tally.add(Count::Congestion, is_congested);
    }

    pub fn decongest(&self) {
        for device in self.nodes.iter().flat_map(Node::devices) {
            N::congest(device.inner(), false);
        }
    }

    /// Counts an operation of `len` bytes if its end has the lanes to stripe it.
    pub fn count_striped(&mut self, end: usize, len: usize) {
        let worker = self.nodes[self.ends[end].node].worker.as_ref().unwrap();
        let lanes = worker.snapshot().peer(self.ends[end].peer).map_or(0, |peer| peer.lanes);
        self.tally.add(Count::Striped, lanes > 1 && len >= 1024);
    }

    /// Ends every pause and hold, and connects every end that is late.
    pub fn relent(&mut self) {
        (0..self.ends.len()).for_each(|end| self.join(end));
        for node in &mut self.nodes {
            (node.pause, node.alarm) = (0, None);
            node.devices().for_each(|device| device.block_posts(false));
        }
        self.decongest();
    }

    /// Stops any set of the workers but one, until the next `relent`.
    fn stop_some(&mut self) {
        self.relent();
        let spared = self.any_node();
        for (index, node) in self.nodes.iter_mut().enumerate() {
            node.pause = usize::from(index != spared && self.dice.one_in(2));
        }
    }

    fn absent(&mut self) {
        self.stop_some();
        self.tally.note(Count::Absence);
        for _ in 0..4 {
            self.meddle();
            self.poll_all();
            pass(ABSENCE / 4);
        }
        self.poll_all();
        self.relent();
    }

    fn freeze(&mut self) {
        self.stop_some();
        self.tally.note(Count::Freeze);
        for _ in 0..20 {
            self.load_the_running();
        }
        self.serve_the_running();
        self.settle_the_running();
        self.relent();
    }

    /// Replaces a worker with a new one, and tells nobody.
    fn kill(&mut self, node: usize) {
        self.tally.note(Count::Death);
        self.nodes[node].devices().for_each(|device| device.block_posts(true));
        self.operations.retain(|operation| operation.node != node);
        self.drop_worker(node);
        for end in 0..self.ends.len() {
            if self.ends[end].node == node {
                self.break_connection(end);
                self.ends[end].stage = Stage::Dead;
            }
        }
        self.add_node();
        self.connect();
    }
}
