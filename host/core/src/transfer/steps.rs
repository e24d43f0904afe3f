//! Bringing commits to one repository, step by step. No link, store or clock is used here.

use std::mem::replace;

use towline_proto::transfer::{
    BranchChange, Commit, Conflicts, CopiedFile, LARGEST_BUNDLE, MOST_ANCESTORS, Part, RepoFolder,
    TransferAnswer, TransferQuery, Work,
};
use towline_proto::work::{Answer, Query};

use super::conversation::ConversationCopy;
use super::results;
use super::stream::{Piece, Stream, Written};
use crate::prelude::*;

/// A file may be lost or torn when its machine restarts, so an item that fails is tried once more.
const TRIES: u32 = 2;

/// A [`TransferPlan`] that is under way.
#[derive(Clone)]
pub(crate) struct Transfer {
    pub(crate) to: Destination,
    pub(crate) items: Vec<TransferItem>,
    purpose: Purpose,
    keeps_conflicts: bool,
    carries_on: bool,
    /// Until they have been brought, which is after the commits.
    copies: Option<CopyPlan>,
    /// Until it has been brought, which is before them.
    conversation: Option<ConversationCopy>,
    /// Its item is a running task's work, of which nothing may stay behind.
    is_move: bool,
    pub(crate) conflicts: Conflicts,
    at: usize,
    stage: Stage,
    failures: u32,
    /// A bundle did not unpack, perhaps because the receiver's history has a gap.
    sends_all: bool,
    /// The item's own source, while another machine is asked in its place.
    away_source: Option<(MachineId, RepoFolder)>,
    /// The machines that have been asked in its place.
    pub(crate) substitutes: Vec<MachineId>,
    /// The bytes of bundles that it has passed on.
    pub(crate) carried: u64,
    /// By the place of their items.
    pub(crate) branches: Vec<(usize, String, BranchChange)>,
    base: Option<Result<Commit>>,
}

#[derive(Clone, Default)]
enum Stage {
    #[default]
    Begin,
    Ancestors,
    Known(Vec<Commit>),
    Pack(Vec<Commit>),
    /// A write of no bytes, to learn how many an earlier try left.
    Probe(Bundle),
    Stream(Bundle, Stream),
    Unpack(Bundle),
    Discard(Bundle, Option<Error>),
    Branch,
    Stash(Vec<CopiedFile>),
}

#[derive(Clone)]
struct Bundle {
    sent_as: String,
    kept_as: String,
    size: u64,
}

impl Transfer {
    pub(crate) fn new(
        TransferPlan { to, items, purpose, keeps_conflicts, carries_on, copies, conversation }: TransferPlan,
    ) -> Self {
        let (stage, branches) = (Stage::Begin, Vec::new());
        let mut transfer = Self {
            to,
            items,
            purpose,
            keeps_conflicts,
            carries_on,
            is_move: conversation.is_some(),
            conversation: conversation.map(ConversationCopy::new),
            copies,
            conflicts: Conflicts::default(),
            at: 0,
            stage,
            failures: 0,
            sends_all: false,
            away_source: None,
            substitutes: Vec::new(),
            carried: 0,
            branches,
            base: None,
        };
        transfer.skip_missed();
        transfer
    }

    fn skip_missed(&mut self) {
        self.at += self.items[self.at..].iter().take_while(|item| item.missed.is_some()).count();
    }

    fn next_item(&mut self) -> Stage {
        self.return_to_source();
        self.substitutes.clear();
        (self.at, self.failures, self.sends_all) = (self.at + 1, 0, false);
        self.skip_missed();
        Stage::Begin
    }

    pub(crate) fn item(&self) -> Option<&TransferItem> {
        self.items.get(self.at)
    }

    fn commit(&self) -> Option<&Commit> {
        Some(&self.item()?.work.as_ref()?.commit)
    }

    /// The commit that it is fetching, if any. Another transfer that wants it there can wait for this one.
    pub(crate) fn claim(&self) -> Option<(&MachineId, &str, &Commit)> {
        Some((&self.to.machine, self.to.depot.folder.as_str(), self.commit()?))
    }

    pub(crate) fn has_begun_item(&self) -> bool {
        !matches!(self.stage, Stage::Begin)
    }

    pub(crate) fn restart_item(&mut self) {
        self.conversation.iter_mut().for_each(ConversationCopy::restart);
        self.stage = Stage::Begin;
    }

    /// Asks for the present item in another checkout. If that fails, its own source is awaited again.
    pub(crate) fn substitute(&mut self, RepoRecord { machine, path, .. }: RepoRecord) {
        let item = &mut self.items[self.at];
        let depot = RepoFolder { folder: path, guarded: item.depot.guarded };
        self.substitutes.push(machine.clone());
        self.away_source = Some((replace(&mut item.from, machine), replace(&mut item.depot, depot)));
        self.stage = Stage::Begin;
    }

    /// False if it was asking no substitute.
    pub(crate) fn return_to_source(&mut self) -> bool {
        let Some(source) = self.away_source.take() else { return false };
        let item = &mut self.items[self.at];
        (item.from, item.depot) = source;
        self.stage = Stage::Begin;
        true
    }

    /// The bytes that have arrived, and how many there are.
    pub(crate) fn progress(&self) -> Option<(u64, u64)> {
        match &self.stage {
            Stage::Probe(it) => Some((0, it.size)),
            Stage::Stream(it, stream) => Some((stream.done, it.size)),
            Stage::Unpack(it) => Some((it.size, it.size)),
            _ => None,
        }
    }

    pub(crate) fn is_packing(&self) -> bool {
        matches!(self.stage, Stage::Pack(_))
    }

    pub(crate) fn is_tidying(&self) -> bool {
        matches!(self.stage, Stage::Discard(..))
    }

    /// The sender and the receiver, while its questions are [`Piece`]s.
    pub(crate) fn streaming(&self) -> Option<[MachineId; 2]> {
        let item = self.item().filter(|_| matches!(self.stage, Stage::Stream(..)))?;
        Some([item.from.clone(), self.to.machine.clone()])
    }

    /// It reads at most `ahead` chunks past what has arrived.
    pub(crate) fn next_read(&mut self, ahead: usize) -> Option<(Piece, Query)> {
        let Stage::Stream(bundle, stream) = &mut self.stage else { return None };
        let (key, offset) = (bundle.sent_as.clone(), stream.next_read(ahead)?);
        Some((Piece::Read(offset), Query::Travel { query: TransferQuery::Read { key, offset } }))
    }

    pub(crate) fn next_write(&mut self) -> Option<(Piece, Query)> {
        let Stage::Stream(bundle, stream) = &mut self.stage else { return None };
        let ((offset, bytes), key) = (stream.next_write()?, bundle.kept_as.clone());
        let query = TransferQuery::Write { depot: self.to.depot.clone(), key, offset, bytes };
        Some((Piece::Write(offset), Query::Travel { query }))
    }

    /// As [`Transfer::hear`]. False if the other pieces that it has asked for are now void.
    pub(crate) fn hear_piece(&mut self, piece: Piece, answer: Result<Answer>) -> bool {
        let Stage::Stream(bundle, stream) = &mut self.stage else { return false };
        let heard = answer.and_then(about_commits).and_then(|answer| match (piece, answer) {
            (Piece::Read(offset), TransferAnswer::Chunk { bytes }) => {
                stream.hear_chunk(offset, bytes).then_some(Written::More(0)).ok_or_else(unfit)
            }
            (Piece::Write(offset), TransferAnswer::Written { length }) => {
                Ok(stream.hear_length(offset, length))
            }
            _ => Err(unfit()),
        });
        if let Ok(Written::More(bytes)) = heard {
            self.carried += bytes;
        }
        self.stage = match heard {
            Err(error) => self.fail_once(error),
            Ok(Written::Stuck) => self.fail_once(unfit()),
            Ok(_) if stream.done >= bundle.size => Stage::Unpack(bundle.clone()),
            Ok(written) => return matches!(written, Written::More(_)),
        };
        false
    }

    pub(crate) fn has_conversation_left(&self) -> bool {
        self.conversation.is_some()
    }

    /// Of a transfer for a base that is over.
    pub(crate) fn base(&self) -> Result<Commit> {
        self.base.clone().unwrap_or_else(|| Err(unfit()))
    }

    /// Of a transfer that is over: why it did not bring everything.
    pub(crate) fn failure(&self) -> Option<&Error> {
        self.base.as_ref()?.as_ref().err()
    }

    /// The earlier work on the same task that it has brought, if that is what it is for.
    pub(crate) fn carried_work(&self) -> Option<&Work> {
        self.items.first().filter(|_| self.carries_on)?.work.as_ref()
    }

    /// Whom to ask next. None once it is over.
    pub(crate) fn addressee(&self) -> Option<&MachineId> {
        if self.base.is_some() {
            return None;
        }
        if let Some(copy) = &self.conversation {
            return copy.sender().or(Some(&self.to.machine));
        }
        let Some(item) = self.item() else {
            return match (&self.copies, &self.stage) {
                (Some(_), Stage::Stash(_)) => Some(&self.to.machine),
                (Some(copies), _) => Some(&copies.from),
                (None, _) => Some(&self.to.machine).filter(|_| self.purpose == Purpose::Base),
            };
        };
        let at_source = matches!(self.stage, Stage::Ancestors | Stage::Pack(_) | Stage::Discard(..));
        Some(if at_source || item.work.is_none() { &item.from } else { &self.to.machine })
    }

    fn bundle_key(&self, known: &[Commit]) -> String {
        let (item, to) = (&self.items[self.at], &self.to);
        let mut parts = vec![item.from.as_str(), &item.depot.folder, to.machine.as_str(), &to.depot.folder];
        parts.extend(self.commit().into_iter().chain(known).map(Commit::as_str));
        digest(&parts)
    }

    /// The items that have arrived, with their places.
    fn parts(&self) -> impl Iterator<Item = (usize, Part)> {
        self.items.iter().enumerate().filter(|(_, item)| item.missed.is_none()).filter_map(|(place, item)| {
            Some((place, Part { label: item.label.clone(), commit: item.work.as_ref()?.commit.clone() }))
        })
    }

    pub(crate) fn question(&self) -> Query {
        match &self.conversation {
            Some(copy) => Query::Move { query: copy.question() },
            None => Query::Travel { query: self.question_about_commits() },
        }
    }

    fn question_about_commits(&self) -> TransferQuery {
        use TransferQuery as Q;
        let depot = self.to.depot.clone();
        if let Some(CopyPlan { depot, patterns, key, .. }) =
            self.copies.clone().filter(|_| self.item().is_none())
        {
            return match &self.stage {
                Stage::Stash(files) => Q::Stash { key, files: files.clone() },
                _ => Q::Gather { depot, patterns },
            };
        }
        let Some(item) = self.item() else {
            let parts = self.parts().map(|(_, part)| part).collect();
            return Q::Merge {
                depot,
                parts,
                furnish: self.to.new_checkout.is_some(),
                keeps_conflicts: self.keeps_conflicts,
            };
        };
        let Some(commit) = self.commit().cloned() else {
            return Q::Examine {
                depot: item.depot.clone(),
                task: item.of.as_ref().map(|(task, _)| task.clone()),
            };
        };
        match (&self.stage, &self.to.new_checkout) {
            (Stage::Begin, Some(new_checkout)) if depot.folder.is_empty() => {
                Q::Found { kin: new_checkout.kin.clone(), name: new_checkout.name.clone(), like: commit }
            }
            (Stage::Begin | Stage::Stash(_), _) => Q::Holds { depot, commit },
            (Stage::Ancestors, _) => Q::Ancestors { depot: item.depot.clone(), commit },
            (Stage::Known(offered), _) => Q::Known { depot, commits: offered.clone() },
            (Stage::Pack(known), _) => Q::Pack {
                depot: item.depot.clone(),
                key: self.bundle_key(known),
                commit,
                known: known.clone(),
            },
            (Stage::Probe(it) | Stage::Stream(it, _), _) => {
                Q::Write { depot, key: it.kept_as.clone(), offset: 0, bytes: Vec::new() }
            }
            (Stage::Unpack(it), _) => Q::Unpack { depot, key: it.kept_as.clone(), commit },
            (Stage::Discard(it, _), _) => Q::Discard { key: it.sent_as.clone() },
            (Stage::Branch, _) => {
                let dispatch = item.of.as_ref().map(|(_, dispatch)| dispatch.clone()).unwrap_or_default();
                Q::Branch { depot, dispatch, name: item.branch_name(), commit }
            }
        }
    }

    /// Takes the answer to its question, which came from a machine that may lie.
    pub(crate) fn hear(&mut self, answer: Result<Answer>) {
        let Some(copy) = &mut self.conversation else {
            return self.hear_about_commits(answer.and_then(about_commits));
        };
        let is_whole = answer.and_then(|it| {
            if let Answer::Move { answer } = it { copy.hear(answer) } else { None }.ok_or_else(unfit)
        });
        match is_whole {
            Ok(false) => {}
            Ok(true) => (self.conversation, self.failures) = (None, 0),
            Err(error) => {
                copy.restart();
                self.fail_once(error);
            }
        }
    }

    fn hear_about_commits(&mut self, answer: Result<TransferAnswer>) {
        self.stage = match (std::mem::take(&mut self.stage), answer) {
            (Stage::Unpack(bundle), unpacked) => Stage::Discard(bundle, unpacked.err()),
            (Stage::Discard(_, None), _) => self.arrived(),
            (Stage::Discard(_, Some(error)), _) => {
                self.sends_all = true;
                self.fail_once(error)
            }
            (stage, answer) => match answer.and_then(|answer| self.after(stage, answer)) {
                Ok(next) => next,
                Err(error) => self.fail_once(error),
            },
        };
    }

    fn after(&mut self, stage: Stage, answer: TransferAnswer) -> Result<Stage> {
        use TransferAnswer as A;
        let (is_last, is_known) = (self.item().is_none(), self.commit().is_some());
        Ok(match (stage, answer) {
            (Stage::Stash(_), A::Done) => {
                self.copies = None;
                Stage::Begin
            }
            (_, A::Files { files })
                if is_last && self.copies.is_some() && size(&files) <= limits::PAGE_BYTES =>
            {
                Stage::Stash(files)
            }
            (_, A::Merged { commit, left, conflicts })
                if is_last && conflicts.sides.len() <= 2 * self.items.len() =>
            {
                self.base = Some(match left.first() {
                    Some((part, why)) => Err(self.unmerged(*part, why)?),
                    None => Ok(commit),
                });
                self.conflicts = Conflicts { files: results::paths(&conflicts.files), ..conflicts };
                Stage::Begin
            }
            _ if is_last => return Err(unfit()),
            (_, A::Work { work: Some(mut work) }) if !is_known => {
                work.left_out = results::left_out(work.left_out);
                if self.is_move && work.is_partial {
                    let files = LeftOut::listed(&work.left_out);
                    return Err(Error::new(Code::WorktreeHasWork, format!("no commit can hold {files}")));
                }
                limits::check("the folder", &work.repo, 4 * limits::SUBJECT)?;
                let item = &mut self.items[self.at];
                (item.depot.folder, item.work) = (work.repo.clone(), Some(work));
                Stage::Begin
            }
            (_, A::Work { work: None }) if !is_known => self.next_item(),
            _ if !is_known => return Err(unfit()),
            (Stage::Begin, A::Founded { path }) if self.to.depot.folder.is_empty() && !path.is_empty() => {
                limits::check("the folder", &path, 4 * limits::SUBJECT)?;
                self.to.depot.folder = path;
                Stage::Begin
            }
            (Stage::Begin, A::Holds { holds: true }) => self.arrived(),
            (Stage::Begin, A::Holds { holds: false }) => Stage::Ancestors,
            (Stage::Ancestors, A::Commits { commits }) if commits.len() <= MOST_ANCESTORS => {
                Stage::Known(commits)
            }
            (Stage::Known(_), A::Commits { commits })
                if commits.is_empty()
                    && self.items[self.at].is_doubtful
                    && self.to.new_checkout.is_none() =>
            {
                let item = &mut self.items[self.at];
                item.miss_as_foreign(&item.depot.folder.clone());
                match &item.missed {
                    // A base is fixed as the start is ordered, so it cannot do without this one now.
                    Some(error) if self.purpose == Purpose::Base => {
                        let error = error.clone();
                        self.give_up(error);
                        Stage::Begin
                    }
                    _ => self.next_item(),
                }
            }
            (Stage::Known(offered), A::Commits { commits }) => {
                let is_known = |commit: &Commit| !self.sends_all && commits.contains(commit);
                Stage::Pack(offered.into_iter().filter(is_known).collect())
            }
            (Stage::Pack(_), A::Packed { size, .. }) if size > LARGEST_BUNDLE => {
                let limit = LARGEST_BUNDLE >> 30;
                return Err(Error::invalid(format!("its bundle is {size} bytes; the limit is {limit} GiB")));
            }
            (Stage::Pack(known), A::Packed { size, checksum }) => {
                let sent_as = self.bundle_key(&known);
                let kept_as = digest(&[&sent_as, &checksum]);
                Stage::Probe(Bundle { sent_as, kept_as, size })
            }
            (Stage::Probe(bundle), A::Written { length }) => match length < bundle.size {
                true => Stage::Stream(bundle.clone(), Stream::new(bundle.size, length)),
                false => Stage::Unpack(bundle),
            },
            (Stage::Branch, A::Branched { branch, change }) => {
                self.branches.push((self.at, one_line(&branch, 200), change));
                self.next_item()
            }
            _ => return Err(unfit()),
        })
    }

    /// No worker starts from a part of its inputs.
    fn unmerged(&self, part: usize, why: &str) -> Result<Error> {
        let (_, Part { label, .. }) = self.parts().nth(part).ok_or_else(unfit)?;
        let mut message =
            format!("{label} does not merge with the results before it: {}", one_line(why, 2000));
        if !self.keeps_conflicts {
            message += ". Only an agent is given conflicts to resolve, so start one from these results first";
        }
        Ok(Error::new(Code::GitFailed, message))
    }

    fn arrived(&mut self) -> Stage {
        if self.purpose == Purpose::Branches { Stage::Branch } else { self.next_item() }
    }

    fn fail_once(&mut self, error: Error) -> Stage {
        if self.return_to_source() {
            return Stage::Begin;
        }
        self.failures += 1;
        if self.failures >= TRIES || error.code == Code::Forbidden {
            self.give_up(error);
        }
        Stage::Begin
    }

    /// Ends the present item, and with it a transfer for a base.
    pub(crate) fn give_up(&mut self, mut error: Error) {
        error.message = one_line(&error.message, 2000);
        if self.purpose == Purpose::Branches {
            self.items[self.at].missed = Some(error);
            self.stage = self.next_item();
            return;
        }
        if self.has_conversation_left() {
            error.message = format!("cannot bring its conversation: {}", error.message);
        } else if let Some(item) = self.item() {
            error.message = format!("cannot bring {}: {}", item.label, error.message);
        }
        self.base = Some(Err(error));
    }
}

fn about_commits(answer: Answer) -> Result<TransferAnswer> {
    if let Answer::Travel { answer } = answer { Ok(answer) } else { Err(unfit()) }
}

pub(crate) fn unfit() -> Error {
    Error::new(Code::VersionMismatch, "the relay's answer does not fit")
}
