//! Sample blocklists in the hosts and Adblock formats.

pub const HOSTS_FILE: &str = "\
# Title: a blocklist
#0.0.0.0 commented.example

127.0.0.1 localhost
127.0.0.1\tlocalhost.localdomain localhost4
127.0.0.1 local
255.255.255.255\tbroadcasthost
::1 localhost ip6-localhost ip6-loopback
fe80::1%lo0 localhost
ff02::1 ip6-allnodes
0.0.0.0 0.0.0.0
0.0.0.0 ads.example
  127.0.0.1\t\ta.example   b_c.example # two names
:: v6.example#comment
0 short.example
0.0.0.0 rooted.example.
0.0.0.0 localhost.example
bare.example # no address
";

pub const ADBLOCK_LIST: &str = "\
[Adblock Plus 2.0]
! Title: a blocklist
# a comment
####################

||ads.example^
||important.example^$important
||anchored.example^|
||site.example^$doc,important
||open.example
||commented.example^ # a tracker
@@||allowed.example^
||partial.example^$third-party
||partial.example^$script,domain=a.example|b.example
||disabled.example^$badfilter
||path.example/banner.gif
||path.example^*/ads^
||ads*.example^
||ads.
news.example##.banner
##.advert
news.example#@#.banner
/banner[0-9]+/
";
