//! The state that each room keeps between inputs, found by its type so that this room need name none.

use std::any::Any;
use std::cell::OnceCell;
use std::sync::Arc;

pub(crate) trait Kept: Any + Send + Sync + Clone + Default {}
impl<T: Any + Send + Sync + Clone + Default> Kept for T {}

/// A list with one value of each type, which starts as that type's default. A copy shares each value until one of the
/// two changes it.
#[derive(Clone, Default)]
pub(crate) struct Memory(OnceCell<(Arc<dyn Any + Send + Sync>, Box<Memory>)>);

impl Memory {
    pub(crate) fn get<T: Kept>(&self) -> &T {
        let (first, rest) = self.0.get_or_init(|| (Arc::new(T::default()), Box::default()));
        first.downcast_ref().unwrap_or_else(|| rest.get())
    }

    pub(crate) fn get_mut<T: Kept>(&mut self) -> &mut T {
        self.0.get_or_init(|| (Arc::new(T::default()), Box::default()));
        let (first, rest) = self.0.get_mut().expect("it has just been set");
        let Some(value) = first.downcast_ref::<T>() else { return rest.get_mut() };
        if Arc::strong_count(first) > 1 {
            *first = Arc::new(value.clone());
        }
        Arc::get_mut(first).and_then(|value| value.downcast_mut()).expect("no copy shares it")
    }
}
