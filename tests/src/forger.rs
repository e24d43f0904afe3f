use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use towline_proto::codec::{self, HEADER};
use towline_proto::link::{Envelope, Frame, Hello, Item, RelayHello, Up};

use crate::{Machine, Words, World};

type Forgery = Mutex<Box<dyn Fn(&mut Up) + Send>>;

/// A machine whose relay lies: what it sends is rewritten after it has been stripped and stamped.
pub struct Forger {
    machine: Machine,
    forgery: Arc<Forgery>,
    folder: PathBuf,
}

/// The file in a forger's folder that names a field of the hello.
const HIDDEN: &str = "hidden";

impl World {
    /// Adds a machine that is honest until [`Forger::forge`].
    #[track_caller]
    pub fn add_forger(&self, name: &str, flags: impl Words) -> Forger {
        let script = self.write(&format!("taps/{name}/tap.sh"), include_str!("tap.sh"));
        let folder = self.path(&format!("taps/{name}"));
        let forgery: Arc<Forgery> = Arc::new(Mutex::new(Box::new(|_| ())));
        let (watched, weak) = (PathBuf::from(&folder), Arc::downgrade(&forgery));
        thread::spawn(move || accept(&watched, &weak));
        Forger {
            machine: self.add_machine_through(
                name,
                [self.without_upload(), flags.words()].concat(),
                ["sh", &script, &folder],
            ),
            forgery,
            folder: folder.into(),
        }
    }
}

impl Forger {
    /// Rewrites every call from now on, in place of any earlier forgery.
    pub fn forge(&self, forgery: impl Fn(&mut Envelope) + Send + 'static) {
        self.forge_messages(move |message| {
            if let Up::Call { envelope, .. } | Up::Entry { item: Item::Call(envelope), .. } = message {
                forgery(envelope);
            }
        });
    }

    pub fn forge_messages(&self, forgery: impl Fn(&mut Up) + Send + 'static) {
        *self.forgery.lock().unwrap() = Box::new(forgery);
    }

    /// Links again as an older relay would, whose hello lacks this field.
    pub fn hide_from_hello(&self, field: &str) {
        fs::write(self.folder.join(HIDDEN), field).unwrap();
        self.restore();
    }
}

impl Deref for Forger {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

fn accept(folder: &Path, forgery: &Weak<Forgery>) {
    while forgery.strong_count() > 0 {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (marker, forgery) = (entry.path(), forgery.clone());
            if marker.extension().is_some_and(|extension| extension == "new")
                && fs::remove_file(&marker).is_ok()
            {
                thread::spawn(move || pass(&marker, &forgery));
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
}

fn pass(marker: &Path, forgery: &Weak<Forgery>) -> io::Result<()> {
    let mut from = io::BufReader::new(File::open(marker.with_extension("from"))?);
    let mut to = File::options().write(true).open(marker.with_extension("to"))?;
    // The installer's talk comes first, and frames begin with the relay's hello.
    let (mut seen, hidden) = (Vec::new(), fs::read(marker.with_file_name(HIDDEN)).ok());
    while !ends_with_hello(&seen) {
        let mut byte = [0];
        from.read_exact(&mut byte)?;
        seen.extend(byte);
        // Misspelt, so that the frame keeps its length.
        let is_hidden = hidden.as_ref().is_some_and(|field| seen.ends_with(field));
        to.write_all(if is_hidden { b"_" } else { &byte })?;
    }
    loop {
        let mut header = [0; HEADER];
        from.read_exact(&mut header)?;
        let mut body = vec![0; u32::from_be_bytes(header) as usize];
        from.read_exact(&mut body)?;
        let mut frame: Frame<Up> = codec::decode(&body).expect("a frame from the real relay");
        if let (Frame::Message(message), Some(forgery)) = (&mut frame, forgery.upgrade()) {
            forgery.lock().unwrap()(message);
        }
        to.write_all(&codec::encode(&frame).expect("a forged frame"))?;
    }
}

fn ends_with_hello(seen: &[u8]) -> bool {
    let starts = (0..seen.len()).filter(|start| seen[*start..].starts_with(b"TOWL"));
    starts.into_iter().any(|start| {
        codec::decode::<Hello<RelayHello>>(&seen[start..]).is_ok_and(|hello| hello.open("").is_ok())
    })
}
