//! The configured users: authentication, and the key patterns that restrict a user.

use std::sync::Arc;

use crate::config::{Password, User};
use crate::glob::{Pattern, PatternError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum UserRegistryError {
    #[error("user '{user_name}': a pattern in 'keys' is too long")]
    InvalidKeyPattern { user_name: String, source: PatternError },
}

pub(crate) struct UserRegistry(Vec<Arc<User>>);

impl UserRegistry {
    pub fn new(users: Vec<User>) -> Result<Self, UserRegistryError> {
        for user in &users {
            for pattern in user.key_patterns.iter().flatten() {
                if let Err(source) = Pattern::new(pattern.as_bytes()) {
                    return Err(UserRegistryError::InvalidKeyPattern {
                        user_name: user.name.clone(),
                        source,
                    });
                }
            }
        }
        Ok(Self(users.into_iter().map(Arc::new).collect()))
    }

    /// The user of a connection that has not authenticated, or `None` if authentication is required.
    pub fn anonymous_user(&self) -> Option<Arc<User>> {
        self.0.iter().find(|user| user.passwords.is_empty()).cloned()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.0.iter()
    }

    pub fn find(&self, user_name: &[u8]) -> Option<&Arc<User>> {
        self.0.iter().find(|user| user.name.as_bytes() == user_name)
    }

    /// Returns the present definition of `user`, who is from an earlier registry. A client that has never given a
    /// password does not become a user who has one.
    pub fn find_current(&self, user: &User) -> Option<Arc<User>> {
        if user.passwords.is_empty() {
            self.anonymous_user()
        } else {
            self.find(user.name.as_bytes()).cloned()
        }
    }

    /// As in Redis, the default user accepts any password while none is configured.
    pub fn authenticate(&self, user_name: &[u8], password: &[u8]) -> Option<Arc<User>> {
        // The password is hashed first, so that an unknown `user_name` takes as long as a wrong password.
        let hashed_password = Password::new(password);
        let user = self.find(user_name)?;
        let is_accepted =
            user.passwords.is_empty() || hashed_password.is_some_and(|hash| user.passwords.contains(&hash));
        is_accepted.then(|| Arc::clone(user))
    }

    /// Returns one line per difference from `old_users`. No line contains a password.
    pub fn describe_changes_from(&self, old_users: &Self) -> Vec<String> {
        let removed_users = old_users.iter().filter(|user| self.find(user.name.as_bytes()).is_none());
        let mut lines: Vec<_> =
            removed_users.map(|user| format!("removed the user '{}'", user.name)).collect();
        for User { name, passwords, role, key_patterns } in self.iter().map(Arc::as_ref) {
            let Some(old_user) = old_users.find(name.as_bytes()) else {
                lines.push(format!("added the user '{name}' with the role {role}"));
                continue;
            };
            if *role != old_user.role {
                lines.push(format!("changed the role of the user '{name}' from {} to {role}", old_user.role));
            }
            if *key_patterns != old_user.key_patterns {
                lines.push(format!("changed the key patterns of the user '{name}'"));
            }
            if *passwords != old_user.passwords {
                lines
                    .push(format!("changed the passwords of the user '{name}', who has {}", passwords.len()));
            }
        }
        lines
    }
}

pub(crate) fn can_access_key(user: &User, key: &[u8]) -> bool {
    let matches_key =
        |pattern: &String| Pattern::new(pattern.as_bytes()).is_ok_and(|pattern| pattern.matches(key));
    user.key_patterns.as_ref().is_none_or(|patterns| patterns.iter().any(matches_key))
}
