# Man pages from the headers: one for each of their sections, and a link to it for each call.
function begin_topic(title) {
    topic = tolower(title)
    sub(/:.*/, "", topic)
    gsub(/ /, "-", topic)
    topic = "muster-" topic
    topics = topics "\n.br\n.BR " topic " (3)"
    begin_page(folder "/" topic ".3", topic, 3, tolower(title))
    print ".SH DESCRIPTION\n.B #include <" header ">\n.PP\nThe conventions are in" >page
    print ".BR libmuster (3).\n.PP" >page
}

function flush_code() {
    if (code prose == "")
        return
    if (code != "")
        printf ".nf\n.ft B\n%s.ft R\n.fi\n", code >page
    if (code != "" && prose != "")
        printf ".RS\n%s.RE\n", prose >page
    else
        printf "%s", prose >page
    print ".PP" >page
    code = prose = ""
}

FNR == 1 {
    flush_code()
    header = FILENAME
    sub(/.*\//, "", header)
    if (header == "muster.h") {
        begin_page(folder "/libmuster.3", "libmuster", 3, "get ranks together, and move their blocks")
        print ".SH DESCRIPTION" >page
        topic = "libmuster"
    } else {
        begin_topic("MPI")
    }
}
/^\/\* ---- / {
    flush_code()
    gsub(/^\/\* -+ | -+ \*\/$/, "")
    begin_topic($0)
    next
}
/^#(if|endif|include|define MUSTER(_MPI)?_H)|^extern|^}$/ { next }
/^$/ { flush_code(); next }
/^(\/| )\*/ {
    if (code != "")
        flush_code()
    gsub(/^(\/\*| \*\/?) *| *\*\/$/, "")
    if (sub(/^- /, ""))
        prose = prose ".IP \\(bu 2\n"
    prose = prose ($0 == "" ? ".PP" : escaped($0)) "\n"
    next
}
!/^typedef/ && match($0, /muster_[a-z_]+\(/) {
    link = folder "/" substr($0, RSTART, RLENGTH - 1) ".3"
    print ".so man3/" topic ".3" >link
    close(link)
}
{ code = code escaped($0) "\n" }
END {
    flush_code()
    print ".SH SEE ALSO\n.BR muster (1)" topics >(folder "/libmuster.3")
}
