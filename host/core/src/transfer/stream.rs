//! Passing a bundle on, many chunks at a time. No link, store or clock is used here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use towline_proto::transfer::CHUNK;

/// A question about the chunk at this offset.
#[derive(Clone, Copy)]
pub(crate) enum Piece {
    Read(u64),
    Write(u64),
}

#[derive(Clone)]
pub(crate) struct Stream {
    size: u64,
    /// What the receiver is known to have.
    pub(super) done: u64,
    next_read: u64,
    next_write: u64,
    /// Read, and still to be written.
    held: BTreeMap<u64, Arc<[u8]>>,
    /// The receiver has taken chunks out of order, and so now gets one at a time.
    is_serial: bool,
}

pub(super) enum Written {
    /// This many more bytes have arrived.
    More(u64),
    /// The receiver's file ends elsewhere than it should. The stream goes on from there, and earlier questions are void.
    Elsewhere,
    Stuck,
}

impl Stream {
    pub(super) fn new(size: u64, done: u64) -> Self {
        Self { size, done, next_read: done, next_write: done, held: BTreeMap::new(), is_serial: false }
    }

    fn end_of(&self, offset: u64) -> u64 {
        self.size.min(offset + CHUNK as u64)
    }

    /// The offset to read next, unless that is more than `ahead` chunks past what has arrived.
    pub(super) fn next_read(&mut self, ahead: usize) -> Option<u64> {
        let offset = self.next_read;
        (offset < self.size.min(self.done + (ahead * CHUNK) as u64)).then(|| {
            self.next_read = self.end_of(offset);
            offset
        })
    }

    pub(super) fn next_write(&mut self) -> Option<(u64, Vec<u8>)> {
        let offset = Some(self.next_write).filter(|offset| !self.is_serial || *offset == self.done)?;
        let bytes = self.held.remove(&offset)?;
        self.next_write = self.end_of(offset);
        Some((offset, bytes.to_vec()))
    }

    /// False if it is not the chunk that was asked for.
    pub(super) fn hear_chunk(&mut self, offset: u64, bytes: Vec<u8>) -> bool {
        let fits = offset + bytes.len() as u64 == self.end_of(offset);
        self.held.insert(offset, bytes.into());
        fits
    }

    pub(super) fn hear_length(&mut self, offset: u64, length: u64) -> Written {
        if length == self.end_of(offset) {
            self.done = self.done.max(length);
            return Written::More(length - offset);
        }
        if self.is_serial && length <= self.done {
            return Written::Stuck;
        }
        *self = Self { is_serial: true, ..Self::new(self.size, length) };
        Written::Elsewhere
    }
}

/// How many chunks may be in flight on one link: one more than it carries in a round trip and a half. That keeps it
/// full, and a call waits about half a round trip more behind them.
#[derive(Clone)]
pub(super) struct Window {
    pub(super) size: usize,
    /// The shortest that is known, since those under load are longer.
    round_trip: Option<Duration>,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: 2, round_trip: None }
    }
}

impl Window {
    const LARGEST: usize = 32;
    /// On a shorter link, it is the two machines that take the time.
    const LEAST_ROUND_TRIP: Duration = Duration::from_millis(10);

    /// A chunk that was the last of `in_flight` has been answered after `took`.
    pub(super) fn adjust(&mut self, in_flight: usize, took: Duration, round_trip: Option<Duration>) {
        self.round_trip = self.round_trip.into_iter().chain(round_trip).min();
        let span = self.round_trip.unwrap_or_default().max(Self::LEAST_ROUND_TRIP) * 3 / 2;
        let carried = (span * in_flight as u32).as_millis() / took.as_millis().max(1);
        self.size = (carried as usize + 1).min(Self::LARGEST).min(2 * in_flight);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size at which it settles on a link that takes `each` milliseconds for a chunk, with a round trip of 100.
    fn settled(each: u64) -> usize {
        let mut window = Window::default();
        for _ in 0..20 {
            let took = (100 + each).max(window.size as u64 * each);
            window.adjust(window.size, Duration::from_millis(took), Some(Duration::from_millis(100)));
        }
        window.size
    }

    #[test]
    fn a_window_fills_a_fast_link_and_queues_little_on_a_slow_one() {
        assert_eq!([1, 10, 50, 400].map(settled), [32, 16, 4, 1]);
    }

    #[test]
    fn a_file_arrives_whole_in_whatever_order_questions_are_served() {
        let file = Vec::from_iter((0..5 * CHUNK + 7).map(|at| (at / 1000) as u8));
        for seed in 0..50_usize {
            let (mut stream, mut arrived, mut asked) =
                (Stream::new(file.len() as u64, 0), Vec::new(), Vec::new());
            for turn in 1.. {
                asked.extend(std::iter::from_fn(|| stream.next_write()).map(|(at, bytes)| (at, Some(bytes))));
                asked.extend(std::iter::from_fn(|| stream.next_read(4)).map(|at| (at, None)));
                if asked.is_empty() {
                    break;
                }
                match asked.remove(seed * turn % 7 % asked.len()) {
                    (at, None) => {
                        let chunk = file[at as usize..].chunks(CHUNK).next().unwrap();
                        assert!(stream.hear_chunk(at, chunk.to_vec()));
                    }
                    (at, Some(bytes)) => {
                        if arrived.len() as u64 == at {
                            arrived.extend(bytes);
                        }
                        match stream.hear_length(at, arrived.len() as u64) {
                            Written::More(_) => {}
                            Written::Elsewhere => asked.clear(),
                            Written::Stuck => panic!("seed {seed}"),
                        }
                    }
                }
            }
            assert!(arrived == file, "seed {seed}");
        }
    }

    #[test]
    fn a_receiver_that_takes_nothing_is_given_up_on() {
        let mut stream = Stream::new(9, 0);
        assert!(matches!([0, 0].map(|at| stream.hear_length(at, 0)), [Written::Elsewhere, Written::Stuck]));
    }
}
