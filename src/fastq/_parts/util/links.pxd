# Intrusive circular lists. A list is a pointer to its first link; whoever owns the list locks it.

cdef struct Link:
    Link* previous
    Link* next  # NULL while in no list


cdef inline bint is_linked(Link* link) noexcept nogil:
    return link.next != NULL


cdef inline void append(Link** first, Link* link) noexcept nogil:
    if first[0] == NULL:
        first[0] = link.next = link.previous = link
    else:
        link.next = first[0]
        link.previous = first[0].previous
        link.previous.next = link
        first[0].previous = link


cdef inline bint remove(Link** first, Link* link) noexcept nogil:
    """False if it was in no list."""
    if link.next == NULL:
        return False
    if first[0] == link:
        first[0] = link.next if link.next != link else NULL
    link.previous.next = link.next
    link.next.previous = link.previous
    link.next = NULL
    return True


cdef inline Link* after(Link* first, Link* link) noexcept nogil:
    return link.next if link.next != first else NULL
