//! Changes that leave JSON well formed, and so get past its syntax to what reads its meaning.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::bytes::{self, NUMBERS};

/// Longer than any text that is passed on whole, by a character that a cut can split.
const LONG: usize = 40_000;

/// False unless `bytes` are an object or an array.
pub(crate) fn change(random: &mut Rng, bytes: &mut Vec<u8>, donor: &[u8]) -> bool {
    let Ok(mut whole @ (Value::Object(_) | Value::Array(_))) = serde_json::from_slice(bytes) else {
        return false;
    };
    let mut other: Value = serde_json::from_slice(donor).unwrap_or_default();
    let graft = node(random, &mut other).take();
    let node = node(random, &mut whole);
    match (&mut *node, random.u8(..8)) {
        (Value::String(text), 0) if random.u8(..4) == 0 => *text += &"世".repeat(LONG),
        (Value::String(text), ..=4) => {
            let mut changed = std::mem::take(text).into_bytes();
            bytes::change(random, &mut changed, donor);
            *text = String::from_utf8_lossy(&changed).into_owned();
        }
        (Value::Number(_), ..=4) => *node = serde_json::from_str(random.choice(NUMBERS).unwrap()).unwrap(),
        (Value::Bool(flag), ..=4) => *flag = !*flag,
        (Value::Array(items), ..=4) if items.len() < 1000 => items.extend_from_within(..),
        (Value::Object(fields), ..=2) => {
            let key = random.choice(Vec::from_iter(fields.keys().cloned())).unwrap_or_default();
            fields.shift_remove(&key);
        }
        (Value::Object(fields), 3..=5) => fields.extend(graft.as_object().cloned().unwrap_or_default()),
        (_, 7) => {
            *node =
                random.choice([json!(null), json!(true), json!(0), json!(""), json!([]), json!({})]).unwrap()
        }
        _ => *node = graft,
    }
    *bytes = whole.to_string().into_bytes();
    true
}

/// Any value inside `value`, or itself.
fn node<'a>(random: &mut Rng, value: &'a mut Value) -> &'a mut Value {
    let count = value.as_array().map(Vec::len).or(value.as_object().map(|fields| fields.len())).unwrap_or(0);
    if count == 0 || random.u8(..6) == 0 {
        return value;
    }
    let index = random.usize(..count);
    match value {
        Value::Object(fields) => node(random, fields.values_mut().nth(index).unwrap()),
        array => node(random, &mut array[index]),
    }
}
