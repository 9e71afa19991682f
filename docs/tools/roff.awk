# What the writers of man pages share.
function escaped(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    return "\\&" text
}

function begin_page(file, name, section, summary) {
    page = file
    printf ".TH %s %d \"\" \"muster %s\"\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n", toupper(name), section,
        version, name, summary >page
}
