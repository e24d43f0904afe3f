//! The few numbers that a relay must not forget.

use std::fs::File;
use std::io::Write;
use std::sync::Mutex;

use crate::prelude::*;
use crate::{checked, damage, locked};

const VERSION: u32 = 1;
/// The file, and its copy, is one sector, overwritten in place: a disk writes that whole or not at all, and it
/// needs no free space, so a relay on a full disk can still start and drain its outbox.
const SECTOR: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Numbers {
    version: u32,
    pub(crate) outbox: String,
    pub(crate) incarnation: u32,
    pub(crate) epoch: u64,
    pub(crate) order_mark: u64,
}

#[derive(Clone)]
pub(crate) struct Marks {
    path: PathBuf,
    numbers: Arc<Mutex<Numbers>>,
}

impl Marks {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let found = checked::read(path, VERSION).or_else(|error| {
            let cost = "The relay goes on as a new one, and offers the host again all that its outbox holds.";
            checked::is_damage(&error).then(|| damage::found_in(path, cost, None)).map(|()| None).ok_or(error)
        });
        let numbers = match found? {
            Some(numbers) => numbers,
            None => {
                let outbox = format!("{:032x}", crate::random()?);
                let numbers = Numbers { version: VERSION, outbox, ..Numbers::default() };
                checked::write(path, &numbers)?;
                numbers
            }
        };
        Ok(Self { path: path.to_owned(), numbers: Arc::new(Mutex::new(numbers)) })
    }

    pub(crate) fn get(&self) -> Numbers {
        locked(&self.numbers).clone()
    }

    /// Returns once the change is on disk. If it fails, nothing has changed.
    pub(super) fn update(&self, change: impl FnOnce(&mut Numbers)) -> Result<()> {
        let mut numbers = locked(&self.numbers);
        let mut changed = numbers.clone();
        change(&mut changed);
        if changed != *numbers {
            let mut sector = checked::encode(&changed);
            sector.resize(SECTOR, b' ');
            let write = |path: &Path| {
                let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
                file.write_all(&sector).and_then(|()| file.set_len(SECTOR as u64)).map(|()| file)
            };
            let written = write(&self.path).and_then(|file| file.sync_data());
            written.map_err(Error::io(format_args!("cannot write {}", self.path.display())))?;
            let _ = write(&checked::copy_of(&self.path));
            *numbers = changed;
        }
        Ok(())
    }

    /// As [`Marks::update`], off the event loop.
    pub(crate) async fn save(&self, change: impl FnOnce(&mut Numbers) + Send + 'static) -> Result<()> {
        let marks = self.clone();
        tokio::task::spawn_blocking(move || marks.update(change)).await.map_err(Error::io("cannot save"))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_marks_open_and_keep_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("marks.json");
        std::fs::copy(crate::fixture("outbox/v1/marks.json"), &path).unwrap();
        Marks::open(&path).unwrap().update(|marks| marks.order_mark += 1).unwrap();
        let Numbers { incarnation, epoch, order_mark, .. } = Marks::open(&path).unwrap().get();
        assert_eq!((incarnation, epoch, order_mark), (3, 1, 8));
    }
}
