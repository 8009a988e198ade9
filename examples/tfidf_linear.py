"""A linear model trains from a sparse TF-IDF matrix, of which only a batch at a time is dense."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier

import nextbatch

TOPICS = {"sport": "goal match team", "weather": "rain wind cloud", "food": "soup bread salt"}


def write_texts(count, rng):
    """Each has many words that say nothing, and two of its topic."""
    topics = rng.choice(list(TOPICS), count).tolist()
    texts = []
    for topic in topics:
        words = [f"word{number}" for number in rng.integers(0, 5000, 20)]
        texts.append(" ".join([*words, *rng.choice(TOPICS[topic].split(), 2)]))
    return texts, topics


rng = np.random.default_rng(0)
texts, topics = write_texts(2000, rng)
new_texts, new_topics = write_texts(300, rng)

vectorizer = TfidfVectorizer(dtype=np.float32).fit(texts)
train = nextbatch.load(vectorizer.transform(texts), topics)
print(train, end="\n\n")

model = SGDClassifier(random_state=0)
batches = train.batches(64, seed=0)
for _ in range(5):
    for x, y in batches:
        model.partial_fit(x, y, classes=range(len(train.classes)))

test = nextbatch.load(vectorizer.transform(new_texts), like=train)
predictions = np.concatenate([model.predict(x) for x, _ in test.batches(64)])
accuracy = np.mean(train.recipe.decode(predictions) == new_topics)
print(f"accuracy {accuracy:.3f}")
