# shellcheck shell=bash
# ./dev lint [format] [shell] [python] [js] [tidy | tidy=REGEX]

# files PATTERN...: those of the project, committed or not.
files() { git ls-files --cached --others --exclude-standard -- "$@"; }

lint_format() { files '*.cc' '*.h' '*.c' | xargs clang-format-14 --dry-run --Werror; }

lint_shell() {
	{ files '*.sh'; git grep --untracked -IlE '^#!/.*sh$' -- ':!*.*'; echo .ci/run; } |
		sort -u | xargs shellcheck
}

lint_python() {
	local folder status=0
	files '*.py' | xargs "$PYTHON" -m flake8 || status=1
	# Programs in different folders are unrelated, and may have modules of the same name.
	for folder in $(files '*.py' ':!tests/' | xargs -r dirname | sort -u) tests/bench; do
		"$PYTHON" -m mypy "$folder"/*.py || status=1
	done
	return "$status"
}

# Debian's ESLint keeps its modules where only Debian's own build of Node.js looks by itself.
lint_js() {
	files '*.js' | NODE_PATH=/usr/share/nodejs${NODE_PATH:+:$NODE_PATH} xargs eslint --format unix
}

# lint_tidy REGEX: on the unity files whose paths match. They include every source file, and
# HeaderFilterRegex in .clang-tidy makes the findings there count. The longest go first.
lint_tidy() {
	configure_sanitized
	jq -r '.[].file' build/sanitize/compile_commands.json | grep -E -- "$1" | xargs ls -S |
		xargs -n 1 -P "$JOBS" clang-tidy-14 -p build/sanitize --quiet 2>&1 |
		sed '/^[0-9]* warnings\? generated/d'
}

need lint
(($#)) || set -- format shell python js tidy
status=0
for check; do
	say "Checking $check"
	case $check in
	format) lint_format ;;
	shell) lint_shell ;;
	python) lint_python ;;
	js) lint_js ;;
	tidy) lint_tidy '' ;;
	tidy=*) lint_tidy "${check#*=}" ;;
	*) die "no check '$check'; choose from: format shell python js tidy" ;;
	esac || status=1
done
exit "$status"
