//! Quotes and variables in the words of ENV, ARG, USER, WORKDIR and FROM, as Docker reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::str::Chars;

use crate::shell::{Value, is_in_name};

/// For all that one file's variables expand to: each line can double a value.
const EXPANSION_LIMIT: usize = 1 << 20;
const DEEPEST: usize = 16;
const LONGEST_TO_MATCH: usize = 256;

/// Splits at spaces outside quotes. The words keep their quotes.
pub fn split(text: &str, escape: char) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let ends_word = |letter: char| {
        match quote {
            _ if is_escaped => is_escaped = false,
            Some(open) if open == letter => quote = None,
            Some('\'') => {}
            _ if letter == escape => is_escaped = true,
            None if letter == '"' || letter == '\'' => quote = Some(letter),
            None => return letter.is_whitespace(),
            Some(_) => {}
        }
        false
    };
    text.split(ends_word).filter(|word| !word.is_empty()).collect()
}

pub struct Scope {
    pub escape: char,
    pub args: BTreeMap<String, Value>,
    pub env: BTreeMap<String, Value>,
    /// Those that were used with no default, and that the file does not set.
    pub unknown: BTreeSet<String>,
    /// ARGs that were declared with no value.
    pub declared: BTreeSet<String>,
    spent: usize,
}

type Letters<'a> = Peekable<Chars<'a>>;

impl Scope {
    pub fn new(escape: char) -> Self {
        let (args, env, unknown, declared) = Default::default();
        Self { escape, args, env, unknown, declared, spent: 0 }
    }

    pub fn expand(&mut self, word: &str) -> Result<Value, String> {
        self.until(&mut word.chars().peekable(), None, 0)
    }

    fn until(
        &mut self,
        letters: &mut Letters,
        end: Option<char>,
        depth: usize,
    ) -> Result<Value, String> {
        if depth > DEEPEST {
            return Err("its variables nest too deeply".to_owned());
        }
        let (mut value, in_quotes) = (Value::default(), end == Some('"'));
        loop {
            let literal = match letters.next() {
                found if found == end => return Ok(value),
                None => return Err(format!("a closing {} is missing", end.unwrap_or_default())),
                Some('$') => {
                    value.push(self.variable(letters, depth)?);
                    continue;
                }
                Some('"') => {
                    value.push(self.until(letters, Some('"'), depth + 1)?);
                    continue;
                }
                Some('\'') if !in_quotes => {
                    let text = take_while(letters, |letter| letter != '\'');
                    letters.next().ok_or("a closing ' is missing")?;
                    text
                }
                Some(escape) if escape == self.escape => {
                    let escaped =
                        letters.next_if(|next| !in_quotes || ['"', '$', escape].contains(next));
                    escaped.or(in_quotes.then_some(escape)).map(String::from).unwrap_or_default()
                }
                Some(letter) => letter.into(),
            };
            value.push_text(&literal);
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.spent += bytes;
        if self.spent > EXPANSION_LIMIT {
            return Err(format!("its variables expand to more than {} MiB", EXPANSION_LIMIT >> 20));
        }
        Ok(())
    }

    fn variable(&mut self, letters: &mut Letters, depth: usize) -> Result<Value, String> {
        let has_braces = letters.next_if_eq(&'{').is_some();
        let name = take_while(letters, is_in_name);
        if name.is_empty() {
            return if has_braces {
                Err("a ${ has no variable's name".to_owned())
            } else {
                Ok("$".into())
            };
        }
        let found = self.env.get(&name).or(self.args.get(&name)).cloned();
        let found = found.or_else(|| (name == "PATH").then(|| Value::expansion("$PATH")));
        let size = found.as_ref().map_or(0, |value| value.shown().len());
        self.spend(size)?;
        if !has_braces || letters.next_if_eq(&'}').is_some() {
            self.unknown
                .extend((found.is_none() && !self.declared.contains(&name)).then_some(name));
            return Ok(found.unwrap_or_default());
        }

        let counts_empty = letters.next_if_eq(&':').is_some();
        let is_set = found.is_some() && !(counts_empty && size == 0);
        let operator = letters.next().ok_or("a closing } is missing")?;
        let is_doubled = "#%/".contains(operator) && letters.next_if_eq(&operator).is_some();
        let operand = self.until(letters, Some('}'), depth + 1)?;
        let found = found.unwrap_or_default();
        match (operator, is_set) {
            ('-' | '?', true) => Ok(found),
            ('-', false) | ('+', true) => Ok(operand),
            ('+', false) => Ok(Value::default()),
            ('?', false) => Err(format!("{name} must be set")),
            ('#' | '%' | '/', _) if !counts_empty => {
                let short =
                    |value: Value| value.text().filter(|text| text.len() <= LONGEST_TO_MATCH);
                let (text, pattern) = short(found)
                    .zip(short(operand))
                    .ok_or_else(|| format!("a draft cannot match a pattern in {name}"))?;
                self.spend(text.len() * pattern.len())?;
                Ok(edit(&text, operator, is_doubled, &pattern).as_str().into())
            }
            _ => Err(format!("Docker has no ${{{name}{operator}…}}")),
        }
    }
}

fn take_while(letters: &mut Letters, wanted: impl Fn(char) -> bool) -> String {
    std::iter::from_fn(|| letters.next_if(|letter| wanted(*letter))).collect()
}

/// `#` cuts a start, `%` an end, and `/` replaces. Doubled, they cut the most, or replace all.
fn edit(text: &str, operator: char, is_doubled: bool, operand: &str) -> String {
    let (pattern, replacement) =
        operand.split_once('/').filter(|_| operator == '/').unwrap_or((operand, ""));
    let (mut letters, mut pattern): (Vec<_>, Vec<_>) =
        (text.chars().collect(), pattern.chars().collect());
    if operator == '%' {
        letters.reverse();
        pattern.reverse();
    }
    if operator != '/' {
        let lengths = matching_starts(&letters, &pattern);
        let rest = letters
            .iter()
            .skip(*if is_doubled { lengths.last() } else { lengths.first() }.unwrap_or(&0));
        return if operator == '%' { rest.rev().collect() } else { rest.collect() };
    }
    let (mut edited, mut rest, mut may_replace) = (String::new(), letters.as_slice(), true);
    while let [first, others @ ..] = rest {
        match matching_starts(rest, &pattern).last().filter(|length| may_replace && **length > 0) {
            Some(length) => {
                edited += replacement;
                (rest, may_replace) = (&rest[*length..], is_doubled);
            }
            None => {
                edited.push(*first);
                rest = others;
            }
        }
    }
    edited
}

/// The length of each start of the text that the pattern, with its `*` and `?`, matches.
fn matching_starts(text: &[char], pattern: &[char]) -> Vec<usize> {
    pattern.iter().fold(vec![0], |lengths, wanted| match (wanted, lengths.first()) {
        ('*', Some(shortest)) => (*shortest..=text.len()).collect(),
        _ => {
            let fits = |length: &usize| {
                text.get(*length).is_some_and(|found| *wanted == '?' || found == wanted)
            };
            lengths.into_iter().filter(fits).map(|length| length + 1).collect()
        }
    })
}
