//! A recursive-descent parser that computes what is known of each expression, instead of a syntax tree.
//!
//! Each method returns `None` if the script does something that the analysis cannot follow. Operator precedence is ignored, because nothing is
//! known of the result of any operator.

use super::lexer::{Lexer, Token};
use super::usage::{CallClassifier, CommandCall, KeyUsage};

/// These bound the recursion, and the time to look up a name.
const MAX_NESTING_DEPTH: usize = 64;
const MAX_VARIABLE_COUNT: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Operand<'a> {
    Unknown,
    Literal(&'a [u8]),
    /// An element of `KEYS`, or nil, which `redis.call` rejects.
    DeclaredKey,
    KeyTable,
    /// The results of `ipairs(KEYS)` or `pairs(KEYS)`.
    KeyIterator,
    RedisLibrary,
    /// `redis.call` or `redis.pcall`.
    CallFunction,
    PairsFunction,
    UnpackFunction,
    PcallFunction,
}

impl Operand<'_> {
    /// Must be called for a value that goes where the analysis does not follow it. Fails if other code could use the
    /// value to change `KEYS` or to run a command.
    fn check_escape(self) -> Option<()> {
        let is_tracked =
            matches!(self, Self::KeyTable | Self::KeyIterator | Self::RedisLibrary | Self::CallFunction);
        (!is_tracked).then_some(())
    }
}

fn check_all_escapes(operands: &[Operand]) -> Option<()> {
    operands.iter().try_for_each(|operand| operand.check_escape())
}

/// Analyzes `source` with the table `key_table_name` in the role of `KEYS`.
pub(super) fn analyze_chunk(
    source: &[u8],
    key_table_name: &[u8],
    classify_call: CallClassifier,
) -> Option<KeyUsage> {
    let mut lexer = Lexer::new(source);
    let mut analyzer = Analyzer {
        token: lexer.read_token(),
        lexer,
        variables: vec![
            (key_table_name, Operand::KeyTable),
            (b"redis", Operand::RedisLibrary),
            (b"ipairs", Operand::PairsFunction),
            (b"pairs", Operand::PairsFunction),
            (b"unpack", Operand::UnpackFunction),
            (b"pcall", Operand::PcallFunction),
        ],
        depth: 0,
        classify_call,
        key_usage: KeyUsage::ReadsDeclared,
    };
    analyzer.parse_statements()?;
    (analyzer.token == Token::End).then_some(analyzer.key_usage)
}

struct Analyzer<'a> {
    lexer: Lexer<'a>,
    /// The next token.
    token: Token<'a>,
    /// The variables in scope, outermost first.
    variables: Vec<(&'a [u8], Operand<'a>)>,
    depth: usize,
    classify_call: CallClassifier<'a>,
    key_usage: KeyUsage,
}

impl<'a> Analyzer<'a> {
    fn advance(&mut self) -> Token<'a> {
        std::mem::replace(&mut self.token, self.lexer.read_token())
    }

    /// Whether the next token is one of the keywords or symbols in `texts`.
    fn is_next(&self, texts: &[&str]) -> bool {
        matches!(self.token, Token::Name(next) | Token::Symbol(next) if texts.iter().any(|text| text.as_bytes() == next))
    }

    fn skip_if(&mut self, text: &str) -> bool {
        let is_next = self.is_next(&[text]);
        if is_next {
            self.advance();
        }
        is_next
    }

    fn require(&mut self, text: &str) -> Option<()> {
        self.skip_if(text).then_some(())
    }

    fn parse_name(&mut self) -> Option<&'a [u8]> {
        if let Token::Name(name) = self.advance() { Some(name) } else { None }
    }

    fn parse_list<T>(&mut self, parse_item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![parse_item(self)?];
        while self.skip_if(",") {
            items.push(parse_item(self)?);
        }
        Some(items)
    }

    /// Calls `parse` one level deeper, and then ends the scope of the variables that it has declared.
    fn parse_nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let variable_count = self.variables.len();
        self.depth += 1;
        let result = if self.depth <= MAX_NESTING_DEPTH { parse(self) } else { None };
        self.depth -= 1;
        self.variables.truncate(variable_count);
        result
    }

    /// Declares `names` with the corresponding `values`. Nothing is known of a name that has none.
    fn declare(&mut self, names: &[&'a [u8]], values: &[Operand<'a>]) -> Option<()> {
        for (index, &name) in names.iter().enumerate() {
            let value = match values.get(index) {
                Some(Operand::KeyIterator) => return None,
                // Scripts often assign to a variable that starts as a literal.
                Some(Operand::Literal(_)) | None => Operand::Unknown,
                // A method declares `self` implicitly, so the analysis does not know the scope of that name.
                Some(value) if name == b"self" => value.check_escape().map(|()| Operand::Unknown)?,
                Some(&value) => value,
            };
            self.variables.push((name, value));
        }
        (self.variables.len() <= MAX_VARIABLE_COUNT).then_some(())
    }

    fn get_variable(&self, name: &[u8]) -> Operand<'a> {
        self.variables.iter().rfind(|(other, _)| *other == name).map_or(Operand::Unknown, |&(_, value)| value)
    }

    fn is_block_end(&self) -> bool {
        self.token == Token::End || self.is_next(&["end", "else", "elseif", "until"])
    }

    fn parse_statements(&mut self) -> Option<()> {
        while !self.is_block_end() {
            self.parse_statement()?;
            self.skip_if(";");
        }
        Some(())
    }

    /// Parses `do ... end`, in which `names` have `values`.
    fn parse_do_block(&mut self, names: &[&'a [u8]], values: &[Operand<'a>]) -> Option<()> {
        self.require("do")?;
        self.parse_nested(|this| this.declare(names, values).and_then(|()| this.parse_statements()))?;
        self.require("end")
    }

    fn parse_statement(&mut self) -> Option<()> {
        if self.skip_if("local") {
            self.parse_local()
        } else if self.skip_if("if") {
            self.parse_if()
        } else if self.skip_if("for") {
            self.parse_for()
        } else if self.skip_if("while") {
            self.parse_escaping_expression()?;
            self.parse_do_block(&[], &[])
        } else if self.is_next(&["do"]) {
            self.parse_do_block(&[], &[])
        } else if self.skip_if("repeat") {
            self.parse_nested(|this| {
                this.parse_statements()?;
                this.require("until")?;
                this.parse_escaping_expression()
            })
        } else if self.skip_if("function") {
            let name = self.parse_name()?;
            (self.get_variable(name) == Operand::Unknown).then_some(())?;
            while self.skip_if(".") || self.skip_if(":") {
                self.parse_name()?;
            }
            self.parse_function()
        } else if self.skip_if("return") {
            let has_results = !self.is_block_end() && !self.is_next(&[";"]);
            if has_results { self.parse_list(Self::parse_escaping_expression).map(drop) } else { Some(()) }
        } else if self.skip_if("break") {
            Some(())
        } else {
            self.parse_assignment_or_call()
        }
    }

    fn parse_local(&mut self) -> Option<()> {
        if self.skip_if("function") {
            let name = self.parse_name()?;
            self.declare(&[name], &[])?;
            return self.parse_function();
        }
        let names = self.parse_list(Self::parse_name)?;
        let values = if self.skip_if("=") { self.parse_list(Self::parse_expression)? } else { Vec::new() };
        self.declare(&names, &values)
    }

    fn parse_if(&mut self) -> Option<()> {
        loop {
            self.parse_escaping_expression()?;
            self.require("then")?;
            self.parse_nested(Self::parse_statements)?;
            if !self.skip_if("elseif") {
                break;
            }
        }
        if self.skip_if("else") {
            self.parse_nested(Self::parse_statements)?;
        }
        self.require("end")
    }

    fn parse_for(&mut self) -> Option<()> {
        let names = self.parse_list(Self::parse_name)?;
        self.require("in").or_else(|| self.require("="))?;
        let values = self.parse_list(Self::parse_expression)?;
        if values == [Operand::KeyIterator] {
            return self.parse_do_block(&names, &[Operand::Unknown, Operand::DeclaredKey]);
        }
        check_all_escapes(&values)?;
        self.parse_do_block(&names, &[])
    }

    fn parse_assignment_or_call(&mut self) -> Option<()> {
        let is_continue = self.is_next(&["continue"]);
        let (mut target, is_call) = self.parse_suffixed_expression()?;
        if is_call || (is_continue && self.is_block_end()) {
            return Some(());
        }
        while target == Operand::Unknown && self.skip_if(",") {
            target = self.parse_suffixed_expression()?.0;
        }
        (target == Operand::Unknown).then_some(())?;
        self.require("=")?;
        self.parse_list(Self::parse_escaping_expression).map(drop)
    }

    /// Parses the parameters and the body of a function.
    fn parse_function(&mut self) -> Option<()> {
        self.require("(")?;
        self.parse_nested(|this| {
            this.declare(&[b"..."], &[])?;
            while !this.skip_if(")") {
                if !this.skip_if("...") && !this.skip_if(",") {
                    let name = this.parse_name()?;
                    this.declare(&[name], &[])?;
                }
            }
            this.parse_statements()
        })?;
        self.require("end")
    }

    fn parse_escaping_expression(&mut self) -> Option<()> {
        self.parse_expression()?.check_escape()
    }

    fn parse_expression(&mut self) -> Option<Operand<'a>> {
        const BINARY_OPERATORS: [&str; 16] =
            ["+", "-", "*", "/", "//", "%", "^", "..", "==", "~=", "<", "<=", ">", ">=", "and", "or"];
        self.parse_nested(|this| {
            let mut result = this.parse_unary_expression()?;
            while this.is_next(&BINARY_OPERATORS) {
                this.advance();
                check_all_escapes(&[result, this.parse_unary_expression()?])?;
                result = Operand::Unknown;
            }
            Some(result)
        })
    }

    fn parse_unary_expression(&mut self) -> Option<Operand<'a>> {
        let mut innermost_operator = None;
        while self.is_next(&["#", "-", "not"]) {
            innermost_operator = Some(self.advance());
        }
        match (innermost_operator, self.parse_simple_expression()?) {
            (None, operand) => Some(operand),
            // `^` binds more tightly than `#`, and could pass `KEYS` to a metamethod.
            (Some(Token::Symbol(b"#")), Operand::KeyTable) if !self.is_next(&["^"]) => Some(Operand::Unknown),
            (Some(_), operand) => operand.check_escape().map(|()| Operand::Unknown),
        }
    }

    fn parse_simple_expression(&mut self) -> Option<Operand<'a>> {
        match self.token {
            Token::Name(b"if") => None,
            Token::Symbol(b"{") => self.parse_table(),
            Token::Name(b"function") => {
                self.advance();
                self.parse_function().map(|()| Operand::Unknown)
            }
            Token::Symbol(b"...") => {
                self.advance();
                // Outside any function, these are the chunk's arguments, which include `KEYS`.
                self.variables.iter().any(|(name, _)| *name == b"...").then_some(Operand::Unknown)
            }
            Token::String(Some(text)) => {
                self.advance();
                Some(Operand::Literal(text))
            }
            Token::String(None) | Token::Number | Token::Name(b"nil" | b"true" | b"false") => {
                self.advance();
                Some(Operand::Unknown)
            }
            _ => self.parse_suffixed_expression().map(|(operand, _)| operand),
        }
    }

    fn parse_table(&mut self) -> Option<Operand<'a>> {
        self.require("{")?;
        while !self.skip_if("}") {
            // The name of a field is parsed as a variable, which can only make the result more conservative.
            if self.skip_if("[") {
                self.parse_escaping_expression()?;
                self.require("]")?;
            } else {
                self.parse_escaping_expression()?;
            }
            if self.skip_if("=") {
                self.parse_escaping_expression()?;
            }
            if !self.skip_if(",") && !self.skip_if(";") && !self.is_next(&["}"]) {
                return None;
            }
        }
        Some(Operand::Unknown)
    }

    /// Parses a variable or a parenthesized expression with its indexes and calls. Also returns whether it ends with
    /// a call.
    fn parse_suffixed_expression(&mut self) -> Option<(Operand<'a>, bool)> {
        let mut operand = if self.skip_if("(") {
            self.parse_escaping_expression()?;
            self.require(")").map(|()| Operand::Unknown)?
        } else {
            let name = self.parse_name()?;
            self.get_variable(name)
        };
        let mut is_call = false;
        loop {
            (operand, is_call) = match self.token {
                Token::Symbol(b"." | b"[") => (self.parse_index(operand)?, false),
                Token::Symbol(b":") => {
                    self.advance();
                    self.parse_name()?;
                    operand.check_escape()?;
                    (self.parse_call(Operand::Unknown)?, true)
                }
                Token::Symbol(b"(" | b"{") | Token::String(_) => (self.parse_call(operand)?, true),
                _ => return Some((operand, is_call)),
            };
        }
    }

    fn parse_index(&mut self, table: Operand<'a>) -> Option<Operand<'a>> {
        let index = if self.advance() == Token::Symbol(b".") {
            Operand::Literal(self.parse_name()?)
        } else {
            let index = self.parse_expression()?;
            self.require("]").map(|()| index)?
        };
        match (table, index) {
            (Operand::KeyTable, _) => index.check_escape().map(|()| Operand::DeclaredKey),
            (Operand::RedisLibrary, Operand::Literal(b"call" | b"pcall")) => Some(Operand::CallFunction),
            (Operand::RedisLibrary, Operand::Literal(_)) => Some(Operand::Unknown),
            _ => check_all_escapes(&[table, index]).map(|()| Operand::Unknown),
        }
    }

    fn parse_call(&mut self, function: Operand<'a>) -> Option<Operand<'a>> {
        let arguments = match self.token {
            Token::Symbol(b"(") => {
                self.advance();
                let arguments =
                    if self.is_next(&[")"]) { Vec::new() } else { self.parse_list(Self::parse_expression)? };
                self.require(")").map(|()| arguments)?
            }
            Token::Symbol(b"{") | Token::String(_) => vec![self.parse_simple_expression()?],
            _ => return None,
        };
        match (function, &*arguments) {
            (Operand::CallFunction, command)
            | (Operand::PcallFunction, [Operand::CallFunction, command @ ..]) => {
                self.record_command(command).map(|()| Operand::Unknown)
            }
            (Operand::PairsFunction, [Operand::KeyTable]) => Some(Operand::KeyIterator),
            (Operand::UnpackFunction, [Operand::KeyTable, range @ ..]) => {
                check_all_escapes(range).map(|()| Operand::DeclaredKey)
            }
            _ => function.check_escape().and(check_all_escapes(&arguments)).map(|()| Operand::Unknown),
        }
    }

    fn record_command(&mut self, arguments: &[Operand]) -> Option<()> {
        let &Operand::Literal(command_name) = arguments.first()? else { return None };
        let is_declared_key: Vec<_> =
            arguments.iter().map(|&argument| argument == Operand::DeclaredKey).collect();
        let key_usage = (self.classify_call)(CommandCall { command_name, is_declared_key: &is_declared_key });
        self.key_usage = self.key_usage.max(key_usage);
        Some(())
    }
}
