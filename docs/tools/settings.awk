# Reads the text of `muster info`, and then docs/settings.md, which it prints with a fresh table.
NR == FNR && /^MUSTER_/ {
    sub(/ +\(default\)$/, "")
    split($0, setting, "=")
    getline meaning
    getline takes
    sub(/^ +/, "", meaning)
    sub(/^ +/, " ", takes)
    rows = rows "| `" setting[1] "` | " (setting[2] == "" ? "" : "`" setting[2] "` ") "| " meaning takes " |\n"
}
NR == FNR { next }
/^\| `MUSTER_/ { printf "%s", rows; rows = ""; next }
{ print }
