use towline_core::Tx;
use towline_core::{Core, Input, Output, Setup};
use towline_proto::{HostId, MachineId, Time};
use towline_store::Memory;

/// The host's core over a store in memory, with a clock that only a test moves.
pub struct Authority {
    pub store: Memory,
    pub now: Time,
    core: Core,
    random: fastrand::Rng,
}

impl Authority {
    /// A new host, and what it does on starting. The same seed gives the same ids.
    pub fn new(seed: u64) -> (Self, Vec<Output>) {
        let (mut store, mut random) = (Memory::default(), fastrand::Rng::with_seed(seed));
        let now = Time::from_millis(1_800_000_000_000);
        let (core, outputs) = open(&mut store, now, &mut random);
        (Self { store, now, core, random }, outputs)
    }

    pub fn host() -> HostId {
        HostId::mint(1)
    }

    /// The host's own machine.
    pub fn machine() -> MachineId {
        MachineId::mint(1)
    }

    /// Handles one group of inputs and commits it.
    pub fn handle(&mut self, group: impl IntoIterator<Item = Input>) -> Vec<Output> {
        let (mut tx, mut outputs) = (Tx::new(&self.store), Vec::new());
        for input in group {
            self.core.handle(&mut tx, self.now, input, &mut outputs);
        }
        let batch = tx.finish().expect("every record can be read");
        self.store.apply(batch);
        outputs
    }

    /// Moves the clock on, and ticks if the core asked for it.
    pub fn advance(&mut self, ms: u64) -> Vec<Output> {
        self.now = Time::from_millis(self.now.millis() + ms);
        self.handle(self.is_due().then_some(Input::Tick))
    }

    pub(crate) fn is_due(&self) -> bool {
        self.core.deadline().is_some_and(|deadline| deadline <= self.now)
    }

    /// A crash and a new start: only the store is left, and every link is gone.
    pub fn restart(&mut self) -> Vec<Output> {
        let (core, outputs) = open(&mut self.store, self.now, &mut self.random);
        self.core = core;
        outputs
    }
}

fn open(store: &mut Memory, now: Time, random: &mut fastrand::Rng) -> (Core, Vec<Output>) {
    let seed = std::array::from_fn(|_| random.u8(..));
    let setup = Setup {
        host: Authority::host(),
        machine: Authority::machine(),
        pid: 1,
        seed,
        config: Default::default(),
    };
    let (mut tx, mut outputs) = (Tx::new(store), Vec::new());
    let core = Core::open(&mut tx, now, setup, &mut outputs).expect("the core opens");
    let batch = tx.finish().expect("every record can be read");
    store.apply(batch);
    (core, outputs)
}
