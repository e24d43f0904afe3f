//! The state that each room keeps between inputs, found by its type so that this room need name none.

use std::any::Any;
use std::cell::OnceCell;

/// A list with one value of each type, which starts as that type's default.
#[derive(Default)]
pub(crate) struct Memory(OnceCell<(Box<dyn Any + Send>, Box<Memory>)>);

impl Memory {
    pub(crate) fn get<T: Any + Send + Default>(&self) -> &T {
        let (first, rest) = self.0.get_or_init(|| (Box::new(T::default()), Box::default()));
        first.downcast_ref().unwrap_or_else(|| rest.get())
    }

    pub(crate) fn get_mut<T: Any + Send + Default>(&mut self) -> &mut T {
        self.0.get_or_init(|| (Box::new(T::default()), Box::default()));
        let (first, rest) = self.0.get_mut().expect("it has just been set");
        first.downcast_mut().unwrap_or_else(|| rest.get_mut())
    }
}
