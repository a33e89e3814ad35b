// SPDX-License-Identifier: Apache-2.0
// The codebooks of GGUF's IQ1, IQ2 and IQ3 types. They are constants of the format, which ggml
// defines, and were measured by decoding a block for each index.
//
// An entry is a point of a lattice, with one of a few levels in each place. Take each level's rank
// as a digit, with the first place lowest, and the point is a number. These numbers rise with the
// index, so a codebook is written as the steps between them, starting from -1. The letters `a` to
// `z` are steps of 1 to 26, and each `+` adds 26 to the next one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace plangate::iq {

template <std::size_t Entries, std::size_t Places>
using Codebook = std::array<std::array<std::int8_t, Places>, Entries>;

template <std::size_t Entries, std::size_t Places>
consteval Codebook<Entries, Places> codebook(std::initializer_list<std::int8_t> levels,
                                             std::string_view steps) {
  Codebook<Entries, Places> book{};
  std::size_t index = 0;
  std::size_t passed = 0;
  for (const char step : steps) {
    passed += step == '+' ? 26 : step - 'a' + 1;
    if (step == '+') continue;
    std::size_t number = passed - 1;
    for (std::int8_t& place : book.at(index++)) {
      place = levels.begin()[number % levels.size()];
      number /= levels.size();
    }
  }
  return book;
}

// clang-format off
// IQ1_S and IQ1_M share this one.
inline constexpr auto kIq1 = codebook<2048, 8>({-1, 0, 1},
    "abbbbbcebdbefbbhebdbeebdbdafbbbaefdbdbdbbbagfbbhebdbeebdbeffedbbdbbccbbdbkbbhfffddaofffbaahb"
    "bhbddaabaabbbbbbbicbbbbaabndlbfbbbcadbffbdkbdbeebdbefdhebdbeebdbefbdeafhacfbdlbbbfebdbeebdbe"
    "ffccebbbbeebdbjabdeafbfdbdbaclbbecfbbbbbbbdbdfdaaaaaabbdhhbfbpbbheebdbbbdbhfbbhfdbeabacdecaa"
    "bbbaabdbbfdbcabaabbacdbdbbaabbbbbbbbaaeaaaababbaabbbaabbaabaabaabbfbaahaabbddbaabbbcaaacbaba"
    "afccbhdldhfbbbbdbbaabbbffbjnbbdbcgaabdbaabaaddhcabbddbiggbgbbbbbbddbffdcjbdbeebbbbeffccebdbe"
    "ebbbbefbdfgadfbbbbaaheebffebbcebdbefdbffebbcebdbehbbfhaabdbbbfhfbdcclfffbdbdbacdbbjbcabbbbbb"
    "febeffffeafebdhjbdbeebdbefbjebdbjbdbhcbdfjbdbfbbbfeebeaebdbjbdbefdbfebdbeebdbefdhldbbbbbbpdc"
    "ddabbbdbaabbdbfbbbbaabaebbbbbdbbeaakfbbhfjbdddiejflcifbbbbaaeabbbbdbbbbeafcabdbbaabbddbbaabb"
    "abaaaacbaabdaabdbaabaebbbcceabbbbdbbbbcaababdbbdcddafbbhfcdegebdbdbbbffbbbffcacacabdbbdddbaa"
    "aabbbbacfbdbaadbbbppbbfbbddnjfbaabdbdbbdbdbdbaabfbhbfbcadbfbaabbaaaabdaabbbaabbaaaaaaaabbaab"
    "dbfbaabbddbdfbdbbhbdbbaabdbiebbcadiafbaaaaccbbbbaabaaabaaaaabaaaabbfbbbaabcbadbaaaabbaaaaaba"
    "bbaabbaaaaaaabaaaaaaaaaabaaaaabbacaaabaaaacbaabbaaabaacbababaaaaaaaccaaaaaaaaaaaaabbacdbaaaa"
    "bcdcbaaaeaabbdbdgebbbbaaaabbaagebbbbdfcabdbbaabffbaabbaaaaaaaabbaabccccbaaaafhcgdadabfbaccaa"
    "adbbbbgcbaabblhbbfhfdaabbbbbcmhfbbbdbfacbfcccabfacdecbfdbldbkadhaacmfdhoabacbdbbbbbbbbaabaab"
    "bhacbbaaaabbbdfbbbcabnaabbabaabcbaabgbabcabacbaaeefeeaabdbbbbaaabadbcbbddbaabcbcobffjbdbfffe"
    "hebfdfbbbbacaadbaabbddcaeefbacldambdbdbbdacggcbfdbdbjbdbeeabbbfebdbeebdbefbbbffbdbbbaaaebbfc"
    "ebbfebdbeebdbkbdfebdbeebdbmdlbgcdbbdndlfdbdfbbacbdbaabaeaabbbbbbbbbhndbffbdaadcabdcefgdfbdbe"
    "ebdbbcfbdfcbbdbeebdbeaebbhfbbbbbbdbbjjbfebdbeebdbefbbmbdbeebdbefdaaffdbfbbhaefbbbffbbbbdbbbb"
    "bbbdeabaabdbhbfbbdbbbffbdfhbbbbbbhbfhbkcbbddbhdhbbaaaabaabhbfaabdfbdbbaabaabcccabbaabbaaaaaa"
    "aabbaabccbdaaaabaabbbbbbfdcbebfbacababfbeadacaahbbfjbffddbbacdaifdbfhbbbbbbbaabbdbbbbbbaabdb"
    "acbbfbbdbdhiihbbbdbdlfbaambdbeebdbefbbbkbdbeebdbeccbbbaobccbbbbjebcbmdbagddbefdbfebdbeebdbqf"
    "fbfcabbbcaaaf+bbbbbbhbdbfbaabfdbbaabdbbpfdcbchbccbaacblddabcbbdbdbjbdbkbbbkbdbeebdbehdccfhdd"
    "bdbkembdbjbdbkbbmbdbeebdb");

inline constexpr auto kIq2Xxs = codebook<256, 8>({8, 25, 43},
    "abbbbbbfbdbbbffdbfbflhbfdn+dllbr+jzbfjbfbdljbflfbdlntbjxbr+drfdbfldbfbvxx++dj++rbfjhrlfdnflr"
    "hj+vj+xfldlt+p+f+hn++pbfr+bzd++p+t+rbfvphb+xh+vb+++bbfrn+n+bt+++rxl+v++++v+zbffdbffhdjbfrr+b"
    "hdxhxhj+dfl+jpvj++h+++dbfrd+x+pdj++d+frfdfb+jfxz+t++r+++bbx++v+l+pjf+f++h++h++zfrx+d+n++d+d+"
    "jd+++hb+t+++++d++++++++fbft+b+bll++l++tbfdnr+j+f+hvtr+l+++d+++j++vflf+tv+n++f+xtj+++j++++++x"
    "+r+++++p+hv+d++v+++r++++++++++d+v");

inline constexpr auto kIq2Xs = codebook<512, 8>({8, 25, 43},
    "abbbbbbbbbbbbdbbbbbbbdbfbbbdbdbjbbbbbbbbbbfbbbdbffdbfrbbbdbfjbfdnhtbbbbbbbdbfbbbdbbdjbfrbbbd"
    "bfjbfjh+bbfndb+bxbbbbbbfdfbfflrhbbfr+bftrf+rdjbbbbbbbdbfbbbdbfhbbfrbbbdbfjbfrlbnbbdrr+jbbbdb"
    "fjbdblf+bbfr++blv+vbfbpltvd+t++p+pbbbbbbbfjbfrrjbfrfp+ft+hxdbfpb++b+bj+flp++hdfbjvtn++flxl+l"
    "dbtbbbbbbbdbfbbbbbbfdfbfrbbbdbfjbfrdphbfbnb++bbbbdbdbjbfrlpbflf+rjhvf+tbfrdhh+hjtfp+f++zbbbd"
    "bffdbfr+bbfdnb+z+d+xbbfjhrjrhf+vf+n+fvhlph+h+bjb++++fxbfrlhltb+++xn+dpn++xrd+r+++j+z+x++l+hh"
    "+hbbbdbfhbbfrbvbbbbdrjf+lr+jbpfdbfbbnrpt+d+tt+l+bfpvjbvh+++r+hfhjdbfrnpxt+b++vttdzff++l+lb+r"
    "+++l+n+l++h+f+jbdbjh+t+tf+hdbdt+br+j+n+++++nttjbd+vff++bb+tb+lp");

inline constexpr auto kIq2S = codebook<1024, 8>({8, 25, 43},
    "abbbbbbbbbbbbdbbbbbbbdbbbbbbbdbfddbbbbbbbbdbfbbbdbbbbdbdbfbbfbfbbbdbfhbbbbbdndddhhbbbbbbbdbb"
    "bbbbbbbbbbbbbfbbbbdbdbfbbbbbbbbbdbdbbbbbbbdbfbbbdbfjbbbbdndbdbfjbfrbbbdbbbbddbbbbbbbbdbfdhnb"
    "bfbbbdhdbdbfjhrjbhdbj+hlbbbbbbbdbbdbbbdbbbbbbbdbbddbdbfbbbbbbbbbbbbdbbbbbbbdbfbbbdbpbdbdfbfd"
    "fbpbfrbbbdbbbbdbdbbbbbbbdbfbbbdbfjbbbbbbbdbfbbbdbfjbfrdbdbfjbfrzbbbbbdbdhbbbdbfjbxbbbdbfjbfp"
    "vjfrn+nbbbdbbbbddbbfbbhfhdnbbfbbfhbbfbfjbfrhldbdfxbpdbbbbdbdbfbbbdbfjbfrdbdbfjbfnd+bbfrp+ldf"
    "bpbfzrbbf++fvl+blbtbbbbbbbbbbbdbbbbbbbbbbbfbfdbdbfbbbdbbbbbbfbbbbbbbdbfbbbdbfjbfbbbffdbdbfjb"
    "xbbbbbbbbbbbbdbbbbbbbdbfbbbdbfjbbbbbbbdbfbbbdbfhbbfrbbbdbfjbfrvfbdbbbbdbfbbbdbflfrbbbdbfjbfr"
    "nnbfr++bbbbdbbbbbbbdbbbbbbbdbfbbbdbpbbbbbbbdbfbbbdbfjbfrdbdbfjbfpb+bbbbbbbbdbfbbbdbfjbfrbbbd"
    "bfjbfr+bbfnd++bbbbdbfjbfhj+bbfr++bp+ptdbbdbbbdbfdbdbflfrbbbdbfjbfrpnfrn+fhdbdbfjbfr+bbfrhpnp"
    "++npbf+ntlz+++f+rhbbbdbdbdfbfbbbdhdfbpbdbbbbdbfbbbdbpbfpbddbbpbf+tbbbbbbbdhbbbdbfjbfrbbbdbfj"
    "bfrhtbfpb++bdfbpbf+lhbxv+zvblrhbdbbbbffbbbdbfjbfrdfbpbfh+lbfr+xdbbbdbfjbfrnnbfr+pdh+fp+hbfnd"
    "+zb+hd++++brdddhfbbf+lf+bv+hfldb+ddbpdbfr+hnfp+++x+zp+x+tt+bbjbd+jt");

inline constexpr auto kIq3Xxs = codebook<256, 4>({4, 12, 20, 28, 36, 44, 52, 62},
    "abbebdabgiybdbebgdcbgklhbbegbgbdjfndfabk+isteklbdfsp+ywtdbunpbebgbebbkaxbggb+ubebgg+hfbnimpk"
    "d+i+ndrsl++yn+fbgbebdci+ebbcbgg+adahbgfabmamtgd+rd+gnxtj+a++qbkw+bgbgbumefbnikb+abemupor++io"
    "sffl+a+eru+nutknbld++ytoapfq+d+e+kk+gnu++ycbn+xwwhfpw+en+fh+o+ckd+ihw+++a+rn+xpbn+c+f+d+k+jf"
    "++r+g+k+w+nn+xbbarp+rj+p+aevmnu+gp+ebr++p");

inline constexpr auto kIq3S = codebook<512, 4>({1, 3, 5, 7, 9, 11, 13, 15},
    "aaacbaaabbbadfebcbbbebgccaaabdadccdbdgmdefadbacccdcdfcbbbmchfdcbgbcfdbmbdckdbcffcfojblbdefdb"
    "oekcbnqogbblbdemdtaabdabbbabgcbnbcifabcbdegcfgbnfbjcbadffcjcjgccacffadeqfkbebmbgdbdugcfgbo+m"
    "dcmb+abebgldqfhabbbabbbcbdabgbbcbmacbcbfcdccdcfgxccjbegbjdjcdbcdibebgfnkficgcdycgeimakmhbej+"
    "bdtdmbkezgbbbcgbbebcbjfhbbgebmpjdbjfjblygdebdaibdfnhfedgqfdmgbkejjmss+fbmbk+idffdccggpjebbgf"
    "effdtbeedjeocflebebgd+ibrkaylbj+gyqtxekkfyfdfndcclfebbegi+ffijefmweaomelffcljl+jlsb++c+fbn++"
    "cbblbuppg+cvrfkefhleo++anoncytu+a+ob++adciblblfpgkob+bcdfcgqyxcnvdfex+pp+fw+m");
// clang-format on

}  // namespace plangate::iq
