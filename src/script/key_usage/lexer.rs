//! Splits a script into tokens, at the same boundaries as Luau's lexer. The script has already compiled.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    /// An identifier or a keyword.
    Name(&'a [u8]),
    Number,
    /// A string literal, with its value if it is quoted and has no escapes.
    String(Option<&'a [u8]>),
    /// An operator or a delimiter. A compound assignment such as `+=` is reported as `=`.
    Symbol(&'a [u8]),
    End,
}

pub(super) struct Lexer<'a> {
    remaining_text: &'a [u8],
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a [u8]) -> Self {
        Self { remaining_text: source }
    }

    pub fn read_token(&mut self) -> Token<'a> {
        self.skip_spaces_and_comments();
        if self.skip_long_brackets() {
            return Token::String(None);
        }
        match self.remaining_text {
            [] => Token::End,
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.read_number(),
            [byte, ..] if is_name_byte(*byte) => Token::Name(self.take_while(is_name_byte)),
            [quote @ (b'"' | b'\''), ..] => self.read_quoted_string(*quote),
            text => {
                let length = match text {
                    [b'.', b'.', b'.' | b'=', ..] | [b'/', b'/', b'=', ..] => 3,
                    [b'.', b'.', ..] | [b'/', b'/', ..] => 2,
                    [operator, b'=', ..] if b"=~<>+-*/%^".contains(operator) => 2,
                    _ => 1,
                };
                match self.take(length) {
                    b"+=" | b"-=" | b"*=" | b"/=" | b"%=" | b"^=" | b"..=" | b"//=" => Token::Symbol(b"="),
                    symbol => Token::Symbol(symbol),
                }
            }
        }
    }

    fn skip_spaces_and_comments(&mut self) {
        loop {
            self.take_while(|byte| b" \t\r\n\x0b\x0c".contains(&byte));
            let Some(comment) = self.remaining_text.strip_prefix(b"--") else { return };
            self.remaining_text = comment;
            if !self.skip_long_brackets() {
                self.take_while(|byte| !matches!(byte, b'\r' | b'\n'));
            }
        }
    }

    /// Skips text such as `[==[ ... ]==]`, and returns whether there was any.
    fn skip_long_brackets(&mut self) -> bool {
        let Some(text) = self.remaining_text.strip_prefix(b"[") else { return false };
        let (level, text) = text.split_at(text.iter().take_while(|&&byte| byte == b'=').count());
        let Some(text) = text.strip_prefix(b"[") else { return false };
        let terminator = [b"]", level, b"]"].concat();
        let end =
            memchr::memmem::find(text, &terminator).map_or(text.len(), |start| start + terminator.len());
        self.remaining_text = &text[end..];
        true
    }

    fn read_number(&mut self) -> Token<'a> {
        self.take_while(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'_'));
        if let [b'e' | b'E', b'+' | b'-', ..] = self.remaining_text {
            self.take(2);
        }
        self.take_while(is_name_byte);
        Token::Number
    }

    fn read_quoted_string(&mut self, quote: u8) -> Token<'a> {
        self.take(1);
        let mut value = Some(self.take_while(|byte| byte != quote && byte != b'\\'));
        while self.take(1) == b"\\" {
            value = None;
            self.take(1);
            self.take_while(|byte| byte != quote && byte != b'\\');
        }
        Token::String(value)
    }

    fn take(&mut self, max_length: usize) -> &'a [u8] {
        let text;
        (text, self.remaining_text) = self.remaining_text.split_at(max_length.min(self.remaining_text.len()));
        text
    }

    fn take_while(&mut self, predicate: impl Fn(u8) -> bool) -> &'a [u8] {
        self.take(self.remaining_text.iter().take_while(|&&byte| predicate(byte)).count())
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
