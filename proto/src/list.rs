use std::fmt::Display;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A list flag: a comma list or a JSON array on the command line, an array in JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(inline, description = "")]
pub struct List<T>(pub Vec<T>);

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: FromStr<Err: Display>> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let items: Vec<String> = if text.trim_start().starts_with('[') {
            serde_json::from_str(text).map_err(|e| format!("not a JSON array of strings: {e}"))?
        } else {
            let items = text.split(',').map(str::trim);
            items.filter(|item| !item.is_empty()).map(String::from).collect()
        };
        let parsed = items.iter().map(|item| item.parse().map_err(|e: T::Err| e.to_string()));
        parsed.collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_list_and_a_json_array_read_alike() {
        let expected = Ok(List(vec!["a".to_owned(), "b c".to_owned()]));
        assert_eq!("a, b c,".parse(), expected);
        assert_eq!(r#" ["a","b c"]"#.parse(), expected);
        assert!("[a]".parse::<List<String>>().unwrap_err().contains("JSON array"));
    }
}
