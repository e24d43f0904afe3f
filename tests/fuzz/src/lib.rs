//! Fuzzing. [`cases`] runs a property many times, and each [`Case`] makes its inputs from samples: by seeded changes,
//! or under `scripts/fuzz` as libFuzzer chooses. It depends on no part of Towline, so a private parser's own tests can
//! use it.

mod bytes;
#[cfg(feature = "guided")]
mod guided;
mod json;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

const CASES: u64 = 400;

pub struct Case {
    pub random: fastrand::Rng,
    /// Apart, so that a seed makes the same choices whoever makes the inputs.
    changes: fastrand::Rng,
    /// The inputs that libFuzzer has made, last first.
    given: Option<Vec<Vec<u8>>>,
    /// Shown if the case fails.
    inputs: Vec<Vec<u8>>,
}

/// Runs `property` for each seed. Its first panic is the test's, and names the seed.
pub fn cases(property: impl FnMut(&mut Case)) {
    cases_costing(1, property);
}

/// For a property that is `cost` times as slow as most, and so gets that many times fewer cases.
pub fn cases_costing(cost: u64, mut property: impl FnMut(&mut Case)) {
    let setting = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = match setting("TOWLINE_FUZZ_SEED") {
        Some(seed) => seed..=seed,
        None => 1..=setting("TOWLINE_FUZZ_CASES").unwrap_or(CASES).div_ceil(cost),
    };
    #[cfg(feature = "guided")]
    let mut corpus = guided::Corpus::if_chosen();
    for seed in seeds {
        let mut case = Case::new(seed);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| property(&mut case))) {
            case.inputs
                .iter()
                .for_each(|input| eprintln!("input: {:.2000}", input.escape_ascii().to_string()));
            eprintln!("replay it with TOWLINE_FUZZ_SEED={seed}");
            resume_unwind(panic);
        }
        #[cfg(feature = "guided")]
        corpus.iter_mut().for_each(|corpus| corpus.add(seed, &case));
    }
    #[cfg(feature = "guided")]
    corpus.into_iter().for_each(|corpus| corpus.explore(&mut property));
}

impl Case {
    fn new(seed: u64) -> Self {
        let [random, changes] = [seed, !seed].map(fastrand::Rng::with_seed);
        Self { random, changes, given: None, inputs: Vec::new() }
    }

    /// One of the samples, changed in a few places.
    pub fn bytes(&mut self, samples: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let sample = self.pick(samples).as_ref();
        self.changed(sample, samples)
    }

    pub fn text(&mut self, samples: &[impl AsRef<[u8]>]) -> String {
        String::from_utf8_lossy(&self.bytes(samples)).into_owned()
    }

    /// `sample` with a few changes, some of them taken from `donors`. JSON mostly stays JSON.
    pub fn changed(&mut self, sample: &[u8], donors: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let (mut input, random) = (sample.to_vec(), &mut self.changes);
        if let Some(given) = &mut self.given {
            return given.pop().unwrap_or(input);
        }
        for _ in 0..random.choice([1, 1, 1, 2, 2, 3, 6]).unwrap() {
            let donor = random.choice(donors).unwrap().as_ref();
            if random.u8(..5) == 0 || !json::change(random, &mut input, donor) {
                bytes::change(random, &mut input, donor);
            }
        }
        self.inputs.push(input.clone());
        input
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.random.usize(..items.len())]
    }
}

/// A file under `tests/fixtures`.
pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(name)).expect(name)
}

pub fn fixture_lines(name: &str) -> Vec<String> {
    String::from_utf8(fixture(name)).expect(name).lines().map(String::from).collect()
}

/// What was read as JSON can be written, and means the same when it is read again.
#[track_caller]
pub fn assert_json_round_trip<T: Serialize + DeserializeOwned>(read: &T) {
    let written = serde_json::to_string(read).expect("it can be written");
    let again: T = serde_json::from_str(&written).expect("what is written can be read");
    assert_eq!(serde_json::to_string(&again).unwrap(), written);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_the_same_input_and_most_json_stays_json() {
        let samples = [r#"{"kind":"read","cursor":5,"lines":["a"]}"#];
        let inputs = || Vec::from_iter((0..400).map(|seed| Case::new(seed).bytes(&samples)));
        assert_eq!(inputs(), inputs());
        let is_json = |input: &&Vec<u8>| serde_json::from_slice::<serde_json::Value>(input).is_ok();
        assert!((200..390).contains(&inputs().iter().filter(is_json).count()));
        assert!(inputs().iter().filter(|input| *input == samples[0].as_bytes()).count() < 40);
    }

    #[test]
    fn a_parser_that_cuts_a_character_in_two_is_found() {
        let mut texts = (0..CASES).map(|seed| Case::new(seed).text(&["lead@box"]));
        assert!(texts.any(|text| text.len() > 4 && !text.is_char_boundary(4)));
    }
}
