# A command's man page, from its help. A line "== TITLE" starts a section.
BEGIN { begin_page(folder "/" name ".1", name, 1, summary) }
/^== / { print ".fi\n.SH " toupper(substr($0, 4)) "\n.nf" >page; next }
{ print escaped($0) >page }
END { print ".fi\n.SH SEE ALSO\n.BR libmuster (3)" >page }
