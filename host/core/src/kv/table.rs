//! Typed views of the store's key space.

use std::fmt::{self, Display, Write};
use std::marker::PhantomData;
use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_proto::Result;
use towline_proto::store::Direction;

use super::tx::Tx;

/// A place in the one order of everything that has happened. As a key it sorts by value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Seq(pub(crate) u64);

impl Display for Seq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What may be given where a key of type `K` is due.
pub(crate) trait Key<K>: Display {}

impl<K, T: Key<K> + ?Sized> Key<K> for &T {}
impl<S, K, A: Key<S>, B: Key<K>> Key<In<S, K>> for In<A, B> {}

/// Makes each type a key of its own kind, or with `for` a key of another's.
macro_rules! keys {
    (for $key:ty: $($given:ty),*) => { $(impl $crate::kv::Key<$key> for $given {})* };
    ($($key:ty),*) => { $(impl $crate::kv::Key<$key> for $key {})* };
}
pub(crate) use keys;

keys!(Seq, u64, String, Only);
keys!(for String: str);

/// A key within a scope, such as a run's tasks.
pub(crate) struct In<S, K>(pub(crate) S, pub(crate) K);

impl<S: Display, K: Display> Display for In<S, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.0, self.1)
    }
}

/// The key of a table that has one record.
pub(crate) struct Only;

impl Display for Only {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

/// The records under one prefix.
pub(crate) struct Table<K, V> {
    pub(crate) name: &'static str,
    /// Its records are small and many rules ask for them, so each is decoded once a transaction.
    is_hot: bool,
    types: PhantomData<(K, V)>,
}

impl<K, V: Serialize + DeserializeOwned + Clone + 'static> Table<K, V> {
    pub(crate) const fn new(name: &'static str, is_hot: bool) -> Self {
        Self { name, is_hot, types: PhantomData }
    }

    fn spell(&self, key: impl Display) -> String {
        // Room for most keys at once: growing by steps showed in profiles.
        let mut text = String::with_capacity(96);
        _ = write!(text, "{}/{key}", self.name);
        text
    }

    pub(crate) fn key(&self, key: impl Key<K>) -> String {
        self.spell(key)
    }

    pub(crate) fn get(&self, tx: &Tx, key: impl Key<K>) -> Result<Option<V>> {
        match self.is_hot {
            true => Ok(self.shared(tx, key)?.map(Rc::unwrap_or_clone)),
            false => tx.get(&self.key(key)),
        }
    }

    /// As [`Table::get`], for a rule that may come to one record by many ways.
    pub(crate) fn shared(&self, tx: &Tx, key: impl Key<K>) -> Result<Option<Rc<V>>> {
        tx.get_shared(self.key(key))
    }

    /// As [`Table::linked`], for such a rule.
    pub(crate) fn linked_shared(&self, tx: &Tx, key: impl Key<K>) -> Result<Rc<V>> {
        self.shared(tx, &key)?.ok_or_else(|| tx.damaged(&self.key(key), "it is missing"))
    }

    /// As [`Table::get`], for a key that may be missing itself.
    pub(crate) fn find(&self, tx: &Tx, key: Option<impl Key<K>>) -> Result<Option<V>> {
        key.map_or(Ok(None), |key| self.get(tx, key))
    }

    /// A record that another one points to, so that its absence is damage.
    pub(crate) fn linked(&self, tx: &Tx, key: impl Key<K>) -> Result<V> {
        self.get(tx, &key)?.ok_or_else(|| tx.damaged(&self.key(key), "it is missing"))
    }

    /// The records that a range of an index points to.
    pub(crate) fn listed(&self, tx: &Tx, index: Range<K>) -> Result<Vec<V>>
    where
        K: Key<K> + DeserializeOwned,
    {
        index.all(tx)?.iter().map(|key| self.linked(tx, key)).collect()
    }

    pub(crate) fn put(&self, tx: &mut Tx, key: impl Key<K>, value: &V) {
        tx.put(self.key(key), value);
    }

    pub(crate) fn delete(&self, tx: &mut Tx, key: impl Key<K>) {
        tx.delete(self.key(key));
    }

    /// The records whose keys start with this.
    pub(crate) fn starting(&self, start: impl Display) -> Range<V> {
        Range(self.spell(start), PhantomData)
    }

    pub(crate) fn whole(&self) -> Range<V> {
        Range(self.spell(""), PhantomData)
    }
}

impl<S, K, V: Serialize + DeserializeOwned + Clone + 'static> Table<In<S, K>, V> {
    pub(crate) fn within(&self, scope: impl Key<S>) -> Range<V> {
        Range(self.spell(In(scope, "")), PhantomData)
    }
}

impl<S, T, K, V: Serialize + DeserializeOwned + Clone + 'static> Table<In<In<S, T>, K>, V> {
    /// The records of every inner scope of `scope`.
    pub(crate) fn under(&self, scope: impl Key<S>) -> Range<V> {
        Range(self.spell(In(scope, "")), PhantomData)
    }
}

pub(crate) struct Range<T>(String, PhantomData<T>);

impl<T: DeserializeOwned> Range<T> {
    /// For ranges that cannot grow with history, and for resets.
    pub(crate) fn all(&self, tx: &Tx) -> Result<Vec<T>> {
        self.first(tx, usize::MAX)
    }

    /// As [`Range::all`], for a rule that asks once for each of many things.
    pub(crate) fn shared(&self, tx: &Tx) -> Result<Rc<Vec<T>>>
    where
        T: 'static,
    {
        tx.scan_shared(&self.0)
    }

    pub(crate) fn first(&self, tx: &Tx, limit: usize) -> Result<Vec<T>> {
        let entries = tx.scan(&self.0, None, Direction::Ascending, limit)?;
        Ok(entries.into_iter().map(|(_, value)| value).collect())
    }

    /// Of a range keyed by [`Seq`]: up to `limit` entries after `after`.
    pub(crate) fn after(
        &self,
        tx: &Tx,
        after: Option<Seq>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(Seq, T)>> {
        let entries = tx.scan(&self.0, after.map(|seq| seq.to_string()).as_deref(), direction, limit)?;
        let numbered = |(key, value): (String, T)| {
            Ok((Seq(u64::from_str_radix(&key, 16).map_err(|cause| tx.fail(&self.0, cause))?), value))
        };
        entries.into_iter().map(numbered).collect()
    }

    pub(crate) fn clear(&self, tx: &mut Tx) -> Result<()> {
        tx.delete_all(&self.0)
    }

    pub(crate) fn is_empty(&self, tx: &Tx) -> Result<bool> {
        Ok(self.first(tx, 1)?.is_empty())
    }
}
