"""Write the model-written tasks on which `fit` is developed, so that the public ones stay unseen.

python benchmarks/own_tasks.py FOLDER
"""

import json
import random
import sys
from itertools import product
from pathlib import Path

TEST_SHARE = 0.3
VERBS = """
go:went eat:ate see:saw take:took give:gave run:ran write:wrote drive:drove speak:spoke buy:bought
think:thought bring:brought catch:caught teach:taught sleep:slept keep:kept feel:felt leave:left meet:met
sit:sat stand:stood win:won swim:swam sing:sang drink:drank begin:began fly:flew grow:grew know:knew
throw:threw draw:drew wear:wore break:broke choose:chose steal:stole forget:forgot hide:hid ride:rode
fall:fell hold:held tell:told sell:sold send:sent spend:spent build:built lose:lost pay:paid say:said
make:made find:found stop:stopped plan:planned carry:carried try:tried study:studied cry:cried
drop:dropped
"""
REGULAR = """
walk jump play open close talk work help call ask need want start look use move live love wait clean cook
dance paint visit watch wash follow answer arrive believe borrow change climb count decide deliver
describe enjoy explain fill finish fix guess hope invite join kick knock laugh learn listen miss offer
order pull push reach remember return save share shout smile stay touch travel turn
"""
CAPITALS = """
France:Paris Japan:Tokyo Italy:Rome Spain:Madrid Egypt:Cairo Kenya:Nairobi Peru:Lima Cuba:Havana
Norway:Oslo Sweden:Stockholm Finland:Helsinki Denmark:Copenhagen Poland:Warsaw Austria:Vienna
Greece:Athens Portugal:Lisbon Ireland:Dublin Hungary:Budapest Russia:Moscow China:Beijing
Thailand:Bangkok Vietnam:Hanoi Iran:Tehran Iraq:Baghdad Syria:Damascus Jordan:Amman Lebanon:Beirut
Turkey:Ankara Canada:Ottawa Chile:Santiago Australia:Canberra Germany:Berlin Belgium:Brussels
Romania:Bucharest Bulgaria:Sofia Serbia:Belgrade Croatia:Zagreb Ghana:Accra Nigeria:Abuja Senegal:Dakar
Morocco:Rabat Tunisia:Tunis Libya:Tripoli Nepal:Kathmandu Pakistan:Islamabad Indonesia:Jakarta
Venezuela:Caracas Ecuador:Quito Uruguay:Montevideo Latvia:Riga Estonia:Tallinn Lithuania:Vilnius
Belarus:Minsk Qatar:Doha Oman:Muscat Uganda:Kampala Zambia:Lusaka Zimbabwe:Harare Angola:Luanda
Sudan:Khartoum Afghanistan:Kabul Bangladesh:Dhaka Jamaica:Kingston Mali:Bamako
"""
PEOPLE = ["The baker", "My sister", "Our neighbour", "The pilot", "Your friend", "The nurse", "His uncle"]
STATES = ["is late", "was at home", "can swim", "will call us", "is very tired", "should rest", "was angry"]
TIMES = ["", " today", " again"]
THINGS = {
    "fruit": "apple pear mango plum cherry peach banana lemon grape melon fig kiwi papaya lime apricot",
    "tool": "hammer wrench drill chisel pliers shovel rake axe screwdriver saw crowbar trowel mallet clamp",
    "bird": "robin eagle sparrow owl heron crow swan parrot falcon pigeon finch gull stork wren hawk",
    "vehicle": "bus truck tram van bicycle scooter ferry taxi tractor jeep train canoe yacht glider",
    "clothing": "shirt coat scarf sock glove skirt jacket sweater vest dress hat blouse cloak apron",
}


def listed(text):
    return [tuple(entry.split(":")) for entry in text.split()]


def tasks(draw):
    numbers = [(draw.randint(10, 99), draw.randint(10, 99)) for _ in range(200)]
    said = [(who, *state.split(" ", 1), when) for who, state, when in product(PEOPLE, STATES, TIMES)]
    words = REGULAR.split() + [word for words in THINGS.values() for word in words.split()]
    return {
        "past": listed(VERBS) + [(verb, verb.removesuffix("e") + "ed") for verb in REGULAR.split()],
        "capital": listed(CAPITALS),
        "maximum": [(f"{a}, {b}", str(max(a, b))) for a, b in numbers],
        "kind": [(word, kind) for kind, words in THINGS.items() for word in words.split()],
        "initial": [(word, word[0]) for word in words],
        "question": [
            (f"{who} {verb} {rest}{when}.", f"{verb.title()} {who.lower()} {rest}{when}?")
            for who, verb, rest, when in said
        ],
    }


def main(folder):
    draw = random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    for name, pairs in tasks(draw).items():
        lines = [
            json.dumps({"query": query, "answer": answer}) + "\n" for query, answer in dict(pairs).items()
        ]
        draw.shuffle(lines)
        tests = round(TEST_SHARE * len(lines))
        (folder / f"{name}.test.jsonl").write_text("".join(lines[:tests]))
        (folder / f"{name}.train.jsonl").write_text("".join(lines[tests:]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
