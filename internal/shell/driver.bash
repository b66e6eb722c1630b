# Runs one command after another in this very shell, so that $$, traps, exec and
# the exit status are real. bash.go is the other side.
#
# Descriptor 3 is a socket for one-byte signals. Descriptor 4 is a file: we read
# a script from it, and append fields to it, each a NUL, a letter and a text.
#
# Comments are dropped and the lines are joined, so that a command's line
# numbers start at 1. End every statement with a semicolon.

builtin unset -v __mcp_driver;

__mcp_dump() {
  builtin unset -v BASH_ENV ENV LD_PRELOAD PROMPT_COMMAND;
  builtin printf '\0v'; builtin declare -p;
  builtin printf '\0f'; builtin declare -f;
  builtin printf '\0a'; builtin alias -p;
  builtin printf '\0u'; builtin umask;
  builtin printf '\0o%s\0d%s\0e' "$BASHOPTS" "${PWD-}";
};

# Saves the state and returns $1. On the way to an EXIT trap, bash may or may
# not have put the descriptors back.
__mcp_save() {
  if [[ $BASHPID == "$$" ]]; then __mcp_dump >&122 || __mcp_dump >&111; fi;
  builtin return "$1";
};

# Field p shows whatever a command can change that must not reach the next one.
# If it differs, this shell is ended and another takes over.
__mcp_report() {
  builtin printf '\0s%s\0d%s\0p' "$1" "${PWD-}";
  builtin unset -v BASH_ENV ENV LD_PRELOAD PROMPT_COMMAND;
  builtin echo "$2" "$-" "$SHELLOPTS" "${!-}" "${BASH_ENV+1}${ENV+1}${LD_PRELOAD+1}${PROMPT_COMMAND+1}" /proc/self/fd/*;
  [[ /dev/fd/0 -ef /dev/fd/123 && $3 == 0 && /dev/fd/10 -ef /dev/fd/125 ]] || builtin echo redirected;
  builtin enable -n;
  builtin ulimit -a;
};

# Reports the last command, whose status is $1, and waits for the next.
__mcp_next() {
  [[ /dev/fd/1 -ef /dev/fd/124 ]];
  __mcp_report "$1" "$2" "$?" >&122;
  builtin set +vx;
  __mcp_status=$1;
};

__mcp_wait() {
  builtin printf r >&121;
  __mcp_save 0;
  builtin printf s >&121;
  TMOUT='' builtin read -r -N 1 -u 121 __mcp_order || builtin return;
  # The folder may have been replaced. If it is gone, the next shell says so.
  [[ . -ef ${PWD-.} ]] || builtin cd -- "$PWD" || builtin kill -KILL "$$";
  builtin mapfile -d '' -n 1 -u 122 __mcp_script;
  builtin hash -r;
  __mcp_status=0;
};

# hooks.go puts these two where a script replaces the EXIT trap or the shell.
__mcp_keep='{ __mcp_save "$?"; } 2>&- && builtin :;';
__mcp_exec=__mcp_replace;
__mcp_replace() { { __mcp_save 0; } 2>&-; builtin exec "$@"; };

builtin readonly -f __mcp_dump __mcp_save __mcp_report __mcp_next __mcp_wait __mcp_replace;
builtin trap -- "$__mcp_keep" EXIT;

# Commands must not inherit our descriptors, and bash makes one close on exec
# only when it sets it aside for a redirection. It puts those just above the
# redirection's source, so 110 to 114 become 121 to 125.
exec 110<&3 111<&4 112<&0 113>&1 114>&2 120<&3 3<&- 4<&-;
{
  exec 110<&- 111<&- 112<&- 113<&- 114<&- 120<&-;
  builtin mapfile -d '' -u 122 __mcp_script;
  for __mcp_status in "${__mcp_script[@]}"; do builtin eval "$__mcp_status" 2>&-; done;
  # After `set -n` every test succeeds unrun, so `while` would never end.
  until ! { __mcp_next "$?" "$#"; builtin trap -p >&122; __mcp_wait; } 2>&-; do
    # The colon makes $? start at 0.
    builtin :; builtin eval -- "${__mcp_script-}";
  done;
  builtin exit "$__mcp_status";
} 110<&120 111<&120 112<&120 113<&120 114<&120;
